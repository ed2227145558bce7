//! What the chart does where only a real cluster can show it.

use std::env;

use super::{AGGREGATOR, rolled_out};
use crate::harness::prelude::*;

pub async fn no_volume(s: Stage) -> Result<()> {
    let chart = in_repository("deploy/helm/probelight");
    // In the scenario's namespace, which has no claim yet.
    let render = async |values: &str| {
        let ask = ["template", "probelight", &chart, "--dry-run=server", "--take-ownership"];
        run("helm", &[&ask[..], &["-n", &s.namespace, "--set", values]].concat(), "").await
    };
    let stops = async |values: &str, words: &[&str]| {
        let complaint = render(values).await.err().context("it did not stop")?.to_string();
        ensure!(words.iter().all(|words| complaint.contains(words)), "{complaint}");
        Ok(())
    };
    ensure!(render("").await?.contains("kind: PersistentVolumeClaim"));
    stops("storage.storageClass=fsat", &["no StorageClass fsat"]).await?;
    stops("storage.existingClaim=mine", &["no claim mine"]).await?;

    let class =
        s.kubectl(&["get", "storageclass", "-o=jsonpath={.items[0].metadata.name}"]).await?;
    let set_default = async |class: String, is_default: bool| {
        let mark = format!("storageclass.kubernetes.io/is-default-class={is_default}");
        run("kubectl", &["annotate", "--overwrite", "storageclass", &class, &mark], "").await
    };
    s.afterwards(set_default(class.clone(), true));
    set_default(class.clone(), false).await?;
    stops("", &["no default StorageClass", &class, "storage.kind=ephemeral"]).await?;
    for values in [&format!("storage.storageClass={class}"), "storage.kind=volume"] {
        ensure!(render(values).await?.contains("kind: PersistentVolumeClaim"), "{values}");
    }
    ensure!(render("storage.kind=ephemeral").await?.contains("emptyDir"));
    Ok(())
}

/// A published chart has no tag of its own, as this release then has.
pub async fn reused_values(s: Stage) -> Result<()> {
    let helm = async |arguments: &[&str]| {
        run("helm", &[&["--namespace=probelight"], arguments].concat(), "").await
    };
    let (chart, folder) = (in_repository("deploy/helm/probelight"), env::var("PROBELIGHT_LAB")?);
    let package = async |version: &str, app_version: &str| {
        let versions = ["--version", version, "--app-version", app_version];
        helm(&[&["package", &chart, "--destination", &folder], &versions[..]].concat()).await?;
        anyhow::Ok(format!("{folder}/probelight-{version}.tgz"))
    };
    let stage = s.clone();
    s.afterwards(async move {
        helm(&["rollback", "probelight"]).await?;
        rolled_out(AGGREGATOR).await?;
        rolled_out("daemonset/probelight-agent").await?;
        stage.agents_are_heard().await
    });
    // The lab's image is tagged `dev`.
    let first = package("8.0.0", "dev").await?;
    helm(&["upgrade", "probelight", &first, "--reuse-values", "--set=image.tag="]).await?;
    rolled_out(AGGREGATOR).await?;
    let second = package("9.0.0", "9.0.0").await?;
    let planned =
        helm(&["upgrade", "probelight", &second, "--reuse-values", "--dry-run=server"]).await?;
    ensure!(planned.matches(r#"image: "probelight:9.0.0""#).count() == 2, "{planned}");
    Ok(())
}
