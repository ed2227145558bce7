//! The probe got its answer, and the answer was no. Inside TLS and gRPC, only the kubelet saw it.

use super::failing_probe::FailingProbe;
use crate::prelude::*;

pub(crate) fn http_error(failing: &FailingProbe) -> Option<Finding> {
    let status = failing.http_status()?;
    let dial = failing.dial.map(|failed| failed.dial);
    // A mesh's proxy answers so for a program that it cannot reach, and only an agent sees which it was.
    if dial.is_none() && status >= 500 && spec::is_rewritten(failing.probe) {
        return None;
    }
    let paths = [dial.map_or("", |dial| &dial.path), &failing.probe.path];
    let path = paths.into_iter().find(|path| !path.is_empty()).unwrap_or("/");
    let who = match failing.dial.and_then(|failed| failed.sidecar()) {
        Some(sidecar) => format!("Sidecar \"{sidecar}\", on the container's behalf,"),
        None => "The container".into(),
    };
    let redirected =
        if dial.is_some_and(|dial| dial.redirects > 0) { ", after a redirect," } else { "" };
    let summary = format!(
        "{who} answers the {}{redirected} with status {status} for {path}. Only 200-399 passes.",
        failing.name()
    );
    let place = failing.place();
    let fix = match status {
        400 => {
            next_step(format!("check whether {place} expects HTTPS or a Host header on this port"))
        }
        403 => next_step(format!(
            "check whether {place} wants a login, a Host header or another client address than the node's for {path}, or has no index file there"
        )),
        404 | 405 | 410 => remedy(format!("point the probe at a path that {place} serves")),
        429 => remedy(format!("exempt {path} from the rate limit of {place}")),
        _ => next_step(format!("check the logs of {place} to see why it reports itself unhealthy")),
    };
    Some(Finding::observed(Code::HttpErrorStatus, summary).fix(fix))
}

pub(crate) fn grpc_not_serving(failing: &FailingProbe) -> Option<Finding> {
    let said = failing
        .said
        .filter(|_| failing.probe.protocol() == Protocol::Grpc && failing.dial.is_none())?;
    let place = failing.place();
    let (answer, fix) = if let Some((_, rest)) = said.split_once("responded with \"") {
        let known = ["NOT_SERVING", "SERVICE_UNKNOWN", "UNKNOWN"];
        let status =
            known.into_iter().find(|status| rest.starts_with(status)).unwrap_or("a failure");
        (
            format!("answers {status}"),
            next_step(format!("check the logs of {place} to see why it does not report SERVING")),
        )
    } else if said.contains("does not implement the grpc health protocol") {
        let fix = failing.spec().map(|spec| fixes::probe_by_tcp(failing.pod, spec, failing.probe));
        let register = || remedy(format!("register grpc.health.v1.Health in {place}"));
        (
            "is not there: the server lacks grpc.health.v1.Health".into(),
            fix.unwrap_or_else(register),
        )
    } else if said.contains("code = NotFound") {
        let answer = format!("does not know service \"{}\"", failing.probe.path);
        (answer, remedy(format!("name a service that {place} registers, or none")))
    } else {
        return None;
    };
    let summary =
        format!("The {} reaches the gRPC server, but its health service {answer}.", failing.name());
    Some(Finding::observed(Code::GrpcNotServing, summary).fix(fix))
}
