//! The kernel modules that a VM loads. It has no modprobe data, so they are put in order here.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::{files, paths};

/// Links and packet filtering. libcrc32c does not declare that it needs crc32c_generic.
pub const NETWORK: &str =
    "crc32c_generic veth dummy bridge nf_tables nft_reject_inet nft_reject_ipv4
    nft_reject_ipv6 nft_ct nft_nat nft_chain_nat nft_masq nft_redir nft_numgen nft_hash nft_limit
    nft_fib_inet nf_conntrack_netlink";

pub const LAB: &str = "virtio_pci virtio_blk ext4 overlay br_netfilter";

/// Unpacks the modules and those they depend on, named so that they sort in loading order.
/// One that the kernel's package lacks is taken to be built in.
pub fn unpack(kernel: &Path, names: &str, destination: &Path) -> Result<()> {
    let mut available = HashMap::new();
    for folder in folders_of(kernel) {
        index(&folder, &mut available);
    }
    names.split_whitespace().try_for_each(|name| add(name, &mut available, destination))
}

/// `boot/vmlinuz-VERSION` has its modules in `lib/modules/VERSION`, installed or merely unpacked.
fn folders_of(kernel: &Path) -> Vec<PathBuf> {
    let name = kernel.file_name().unwrap_or_default().to_string_lossy();
    let (Some(version), Some(root)) = (name.strip_prefix("vmlinuz-"), kernel.ancestors().nth(2))
    else {
        return Vec::new();
    };
    ["lib/modules", "usr/lib/modules"].map(|at| root.join(at).join(version).join("kernel")).into()
}

fn index(folder: &Path, modules: &mut HashMap<String, PathBuf>) {
    for path in files::list(folder) {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match file_name.split_once(".ko") {
            Some((name, _)) => drop(modules.insert(name.replace('-', "_"), path)),
            None => index(&path, modules),
        }
    }
}

fn add(name: &str, available: &mut HashMap<String, PathBuf>, destination: &Path) -> Result<()> {
    let Some(file) = available.remove(&name.replace('-', "_")) else { return Ok(()) };
    let content = decompressed(&file, &destination.with_extension("part"))?;
    for dependency in dependencies(&content) {
        add(&dependency, available, destination)?;
    }
    let position = files::list(destination).len();
    files::write(destination.join(format!("{position:03}-{name}.ko")), content)
}

fn decompressed(file: &Path, scratch: &Path) -> Result<Vec<u8>> {
    let (program, arguments) = match file.extension().and_then(|it| it.to_str()) {
        Some("xz") => (paths::tool("busybox"), "xzcat"),
        Some("gz") => (paths::tool("busybox"), "zcat"),
        Some("zst") => ("zstd".into(), "-dc"),
        _ => return Ok(std::fs::read(file)?),
    };
    Command::new(program).arg(arguments).arg(file).stdout(File::create(scratch)?).run()?;
    let content = std::fs::read(scratch)?;
    files::remove(scratch).map(|()| content)
}

/// Reads `depends=` from the module's information, a run of NUL-terminated strings.
fn dependencies(module: &[u8]) -> Vec<String> {
    let list = module.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"depends="));
    String::from_utf8_lossy(list.unwrap_or_default())
        .split_terminator(',')
        .map(Into::into)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_module_comes_once_and_after_those_it_depends_on() {
        let root = tempfile::tempdir().unwrap();
        let tree = root.path().join("lib/modules/6.1/kernel");
        files::write(tree.join("net/top.ko"), "license=GPL\0depends=middle,base-lib\0").unwrap();
        files::write(tree.join("net/middle.ko"), "\0depends=base-lib\0").unwrap();
        files::write(tree.join("lib/base-lib.ko"), "\0depends=\0").unwrap();
        let out = root.path().join("modules");
        unpack(&root.path().join("boot/vmlinuz-6.1"), "built_in top middle", &out).unwrap();
        let expected = ["000-base-lib.ko", "001-middle.ko", "002-top.ko"];
        assert_eq!(files::list(&out), expected.map(|name| out.join(name)));
    }
}
