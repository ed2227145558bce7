//! Compiles the kernel programs with the same stable toolchain as the agent.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

const TARGET: &str = "bpfel-unknown-none";

fn main() -> Result<(), Box<dyn Error>> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    println!("cargo::rerun-if-changed=../agent-ebpf/src");
    println!("cargo::rerun-if-changed=../agent-ebpf/Cargo.toml");

    let tools = workspace.join("target/tools");
    let linker = find_linker(&tools).ok_or(
        "bpf-linker is not on PATH; run `cargo install bpf-linker --version 0.10.4 --locked`",
    )?;
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    // One folder for clippy, test and release builds alike, and not the one that cargo has locked.
    let target_dir = workspace.join("target/ebpf").join(&arch);
    let flags = [
        format!("--cfg=bpf_target_arch=\"{arch}\""),
        format!("-Clinker={}", linker.display()),
        "-Clink-arg=--btf".into(),
    ];

    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .current_dir(&workspace)
        .args(["build", "--package", "probelight-agent-ebpf", "--features", "programs"])
        .args(["--profile", "ebpf", "--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(&target_dir)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    // The outer build's settings are not meant for this one.
    for (name, _) in env::vars_os() {
        let inherited =
            ["RUSTC_WORKSPACE_WRAPPER", "CARGO_RESOLVER_", "CARGO_CFG_", "CARGO_BUILD_"];
        if inherited.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let library = tools.join("rust-src/library");
    if library.is_dir() {
        // Cargo's only way to take the standard library's source from outside the sysroot.
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", library.canonicalize()?);
    }
    if !cargo.status()?.success() {
        return Err(
            "the kernel programs did not build; they need `rustup component add rust-src`".into()
        );
    }
    let object = target_dir.join(TARGET).join("ebpf/probelight-programs");
    fs::copy(object, PathBuf::from(env::var("OUT_DIR")?).join("programs.o"))?;
    Ok(())
}

fn find_linker(tools: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = [tools.join("bin")].into_iter().chain(env::split_paths(&path));
    folders.find_map(|folder| folder.join("bpf-linker").canonicalize().ok())
}
