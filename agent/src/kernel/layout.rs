//! Works out the programs' settings for the running kernel.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt};

use probelight_agent_ebpf::settings::{ABSENT, SOURCES, Setting, Settings, Source};

use super::{Feature, KernelError, btf::Btf};

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

/// What the programs and the agent need to know of this kernel.
pub struct Layout {
    pub settings: Settings,
    /// The numbers differ between kernels, even between builds of one version.
    pub drop_reasons: HashMap<u32, String>,
}

impl Layout {
    pub fn read(without: &[Feature]) -> Result<Self, KernelError> {
        let unreadable = |reason: String| {
            KernelError::Unsupported(format!(
                "cannot read {VMLINUX} ({reason}); the kernel needs CONFIG_DEBUG_INFO_BTF"
            ))
        };
        let bytes = fs::read(VMLINUX).map_err(|error| unreadable(error.to_string()))?;
        let btf = Btf::parse(&bytes).map_err(|error| unreadable(error.to_string()))?;

        let mut settings = [0; SOURCES.len()];
        for (slot, source) in settings.iter_mut().zip(SOURCES) {
            *slot = resolve(&btf, *source).map_err(|name| {
                KernelError::Unsupported(format!("the kernel's BTF does not have {name}"))
            })?;
        }
        let mut drop_reasons = HashMap::new();
        if !without.contains(&Feature::DropReasons) {
            drop_reasons.extend(btf.variants("skb_drop_reason").into_iter().map(
                |(name, value)| (value, name.trim_start_matches("SKB_DROP_REASON_").to_owned()),
            ));
        }
        if without.contains(&Feature::SocketCgroup) {
            settings[Setting::SockCgroup as usize] = ABSENT;
        }
        let network = fs::metadata("/proc/thread-self/ns/net").map_err(|error| {
            KernelError::Unsupported(format!("cannot read /proc/thread-self/ns/net: {error}"))
        })?;
        settings[Setting::NodeNetwork as usize] = network.ino() as u32;
        settings[Setting::HasDropReasons as usize] = (!drop_reasons.is_empty()).into();
        Ok(Self { settings, drop_reasons })
    }

    /// The inode number of the node's network namespace.
    pub fn node_network(&self) -> u32 {
        self.settings[Setting::NodeNetwork as usize]
    }
}

fn resolve(btf: &Btf, source: Source) -> Result<u32, &'static str> {
    match source {
        Source::Offset(path) => btf.bit_offset(path).map(|bits| bits / 8).ok_or(path),
        Source::OptionalOffset(path) => Ok(btf.bit_offset(path).map_or(ABSENT, |bits| bits / 8)),
        Source::Bit(path) => btf.bit_offset(path).ok_or(path),
        Source::Variant(name, wanted) => {
            let mut variants = btf.variants(name).into_iter();
            variants.find_map(|(name, value)| (name == wanted).then_some(value)).ok_or(wanted)
        }
        Source::Fixed(value) => Ok(value),
        Source::Agent => Ok(0),
    }
}
