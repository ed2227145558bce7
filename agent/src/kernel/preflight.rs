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
    // Before Linux 5.11 maps count against this limit.
    let maximum = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
    Ok(())
}

fn check_release(release: &str) -> Result<(), KernelError> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < OLDEST => {
            Err(KernelError::Unsupported(format!("Linux {release} is older than 5.10")))
        }
        _ => Ok(()),
    }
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
