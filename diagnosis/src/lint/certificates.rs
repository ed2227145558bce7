//! Faults in what a hook trusts, and in the certificate that it will be shown.

use super::{HookField, Problem, Severity, hooks::HookCheck, sure};
use crate::prelude::*;

impl HookCheck<'_> {
    pub(super) fn ca_bundle(&self, now: Timestamp, is_in_cluster: bool) -> Option<Problem> {
        let hook = self.hook;
        if hook.skips_verification || self.spec.awaits_ca_bundle {
            return None;
        }
        let name = self.name();
        let renew = "renew the CA and the serving certificate, and put the new CA in caBundle";
        let fill = "set caBundle to the CA's PEM, base64-encoded once";
        let end = hook.ca_bundle.iter().filter_map(|certificate| certificate.not_after).max();
        let (severity, code, summary, fix) = match end {
            _ if !hook.ca_bundle_error.is_empty() => {
                let summary =
                    format!("the caBundle of {name} cannot be used: {}.", hook.ca_bundle_error);
                (Severity::Error, Code::CertUntrusted.as_str(), summary, fill)
            }
            Some(end) if end < now => {
                let is_final = !self.spec.may_get_new_ca;
                let note = if is_final { "" } else { " Calls fail until something replaces it." };
                let summary = format!("the caBundle of {name} expired at {end}.{note}");
                (sure(is_final), Code::CertExpired.as_str(), summary, renew)
            }
            Some(end) if end < now + times::EXPIRY_NOTICE => {
                let summary = format!("the caBundle of {name} expires at {end}.");
                (Severity::Warning, WarningCode::CertExpiresSoon.as_str(), summary, renew)
            }
            // In files it is usually filled in later, by the server itself.
            None if hook.service.is_some() && is_in_cluster => {
                let summary = format!(
                    "{name} has no caBundle, so only the API server's own roots can vouch for it."
                );
                (Severity::Warning, Code::CertUntrusted.as_str(), summary, fill)
            }
            _ => return None,
        };
        Some(self.problem(severity, code, HookField::CaBundle, [summary, fix.into()]))
    }

    /// Only a warning, since the server may show another certificate of the same CA.
    pub(super) fn certificate_name(&self) -> Option<Problem> {
        let ((certificate, names), service) =
            (self.spec.certificate.as_ref()?, self.hook.service.as_ref()?);
        let host = format!("{}.{}.svc", service.name, service.namespace);
        let wildcard = format!("*.{}.svc", service.namespace);
        // A name with capitals or a dollar sign is a placeholder, as kubebuilder writes them.
        let may_fit = |name: &String| {
            *name == host
                || *name == wildcard
                || name.contains(|it: char| it == '$' || it.is_uppercase())
        };
        if service.namespace.is_empty() || names.is_empty() || names.iter().any(may_fit) {
            return None;
        }
        let certificate = object(certificate);
        let text = [
            format!(
                "{} needs a certificate for {host}, and {certificate} is for {}.",
                self.name(),
                list(names)
            ),
            format!("add {host} to the dnsNames of {certificate}"),
        ];
        Some(self.problem(
            Severity::Warning,
            Code::CertNameMismatch.as_str(),
            HookField::Service,
            text,
        ))
    }
}
