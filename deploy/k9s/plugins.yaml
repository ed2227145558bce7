# Copy this file into the `plugins` folder of k9s, such as ~/.config/k9s/plugins/. It needs sh and less.
# Names reach the shell only as arguments. k9s would fill in "$1", so the scripts use "$@".
plugins:
  probelight-why:
    shortCut: Shift-Y
    description: Why
    scopes: [pods, deployments, statefulsets, daemonsets, jobs, cronjobs, services, ingresses, persistentvolumeclaims, poddisruptionbudgets]
    command: sh
    background: false
    args: [-c, 'probelight "$@" --color=always 2>&1 | less -R', sh, why, $RESOURCE_NAME/$NAME, --namespace=$NAMESPACE, --context=$CONTEXT]
  probelight-why-cluster-wide:
    shortCut: Shift-Y
    description: Why
    scopes: [nodes, validatingwebhookconfigurations, mutatingwebhookconfigurations, apiservices]
    command: sh
    background: false
    args: [-c, 'probelight "$@" --color=always 2>&1 | less -R', sh, why, $RESOURCE_NAME/$NAME, --context=$CONTEXT]
  probelight-why-namespace:
    shortCut: Shift-Y
    description: What is wrong here
    scopes: [namespaces]
    command: sh
    background: false
    args: [-c, 'probelight "$@" --color=always 2>&1 | less -R', sh, why, --namespace=$NAME, --context=$CONTEXT]
