//! Says in one line why the programs cannot load, before the kernel says it in hundreds.

use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CapabilitySet, capabilities},
};

use super::KernelError;

const OLDEST: (u32, u32) = (5, 10);

pub fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn check() -> Result<(), KernelError> {
    check_release(&release())?;
    check_capabilities(capabilities(None).map_or(CapabilitySet::all(), |sets| sets.effective))?;
    // Only CAP_SYS_RESOURCE may raise the hard limit.
    let set = |limit| setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit });
    let _ = set(None).or_else(|_| set(getrlimit(Resource::Memlock).maximum));
    Ok(())
}

/// Before Linux 5.11 maps and programs count against a limit, and EPERM is all that tells of it.
pub fn blame_locked_memory(error: KernelError) -> KernelError {
    match (error, getrlimit(Resource::Memlock).current) {
        (KernelError::Load { what, reason }, Some(limit))
            if is_older(&release(), (5, 11)) && reason.contains("os error 1)") =>
        {
            let reason = format!(
                "the limit on locked memory (RLIMIT_MEMLOCK) is {} KiB; set the chart's \
                 agent.raiseLockedMemory=true, or LimitMEMLOCK=infinity in the container runtime's unit",
                limit >> 10
            );
            KernelError::Load { what, reason }
        }
        (error, _) => error,
    }
}

fn is_older(release: &str, than: (u32, u32)) -> bool {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < than)
}

fn check_release(release: &str) -> Result<(), KernelError> {
    if is_older(release, OLDEST) {
        return Err(KernelError::Unsupported(format!("Linux {release} is older than 5.10")));
    }
    Ok(())
}

fn check_capabilities(held: CapabilitySet) -> Result<(), KernelError> {
    let needed = [
        ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
        ("CAP_PERFMON", CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN),
        ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
    ];
    let missing = needed.iter().filter(|(_, any_of)| !held.intersects(*any_of));
    let names: Vec<_> = missing.map(|(name, _)| *name).collect();
    if names.is_empty() { Ok(()) } else { Err(KernelError::Capabilities(names.join(", "))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_named() {
        let error = check_release("4.18.0-553.el8").unwrap_err();
        assert_eq!(
            error.to_string(),
            "unsupported kernel: Linux 4.18.0-553.el8 is older than 5.10"
        );
        assert!(check_release("5.10.0").is_ok() && check_release("6.1+deb").is_ok());
    }
}
