//! The words that an answer is made of. Each code and each reason is declared once, with its meaning
//! and all that follows from it alone, and docs/causes/README.md is made from those declarations.
//!
//! They are enums here, and become strings only in a published incident. The string is the variant's
//! name in kebab-case, and a released one never changes.

mod codes;
mod reasons;

pub(crate) use self::codes::Trait;
pub use self::{codes::Code, reasons::Reason};

/// Whether this is a code, or a code and a reason as in `app-exited/file-missing`.
pub fn is_named(name: &str) -> bool {
    match name.split_once('/') {
        Some((code, reason)) => Code::parse(code).is_some() && Reason::parse(reason).is_some(),
        None => Code::parse(name).is_some(),
    }
}

/// Declares enums whose variants are words of the API.
macro_rules! words {
    ($($(#[$attribute:meta])* pub enum $name:ident $variants:tt)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[strum(serialize_all = "kebab-case")]
        $(#[$attribute])*
        pub enum $name $variants

        impl $name {
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

            pub fn as_str(self) -> &'static str {
                self.into()
            }

            pub fn parse(word: &str) -> Option<Self> {
                word.parse().ok()
            }
        }
    )*};
}
use words;

words! {
    /// How much an incident takes down, from the least.
    #[derive(Default)]
    pub enum Severity {
        Info,
        #[default]
        Warning,
        Critical,
    }

    /// How sure a cause is, from the weakest.
    #[derive(Default)]
    pub enum Confidence {
        #[default]
        Unknown,
        Inferred,
        Observed,
    }

    /// What has not failed yet, but is close.
    pub enum WarningCode {
        CertExpiresSoon,
        MuteInvalid,
        ProbeBodyStalls,
        ProbeFailsOften,
        ProbeNearTimeout,
        StartNearBudget,
    }

    /// What only `probelight check` finds, since it never becomes an incident of its own.
    pub enum CheckCode {
        ProbeInvalid,
        WebhookGuardsSystem,
        WebhookLongTimeout,
        WebhookOneReplica,
    }

    /// What the evidence rules out.
    pub enum Exclusion {
        #[strum(serialize = "out of memory")]
        OutOfMemory,
        #[strum(serialize = "a failed liveness or startup probe")]
        ProbeKill,
        #[strum(serialize = "the network")]
        Network,
        #[strum(serialize = "a wrong port")]
        WrongPort,
        #[strum(serialize = "slow start")]
        SlowStart,
        #[strum(serialize = "a timeout")]
        Timeout,
        #[strum(serialize = "a full accept queue")]
        FullAcceptQueue,
        #[strum(serialize = "CPU throttling")]
        CpuThrottling,
        #[strum(serialize = "a node short of CPU")]
        NodeCpu,
        #[strum(serialize = "the certificate")]
        Certificate,
        #[strum(serialize = "pods that are not ready")]
        UnreadyPods,
    }
}
