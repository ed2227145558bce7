//! A small tmpfs in a namespace of its own, which can really be full or read-only.

use std::{
    env,
    fs::{self, File},
    io::{self, BufRead as _, BufReader, Write as _},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

pub struct Disk {
    pub path: PathBuf,
    /// The shell that holds the namespace, and ends when its input does.
    shell: Option<Child>,
}

impl Disk {
    pub fn mount(at: &Path) -> Self {
        fs::create_dir_all(at).unwrap();
        let script = r#"mount -t tmpfs -o size=16m tmpfs "$0" && echo ok &&
            while read -r mode; do mount -o "remount,bind,$mode" "$0" && echo ok || exit; done"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(at);
        let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok();
        if let Some(shell) = shell.take_if(says_ok) {
            let path = format!("/proc/{}/root{}", shell.id(), at.display()).into();
            return Self { path, shell: Some(shell) };
        }
        let why = "full and read-only disks: `unshare --map-root-user --mount` does not work here";
        assert!(env::var_os("CI").is_none(), "cannot test {why}");
        // Not eprintln!, whose words a passing test would swallow.
        io::stderr().write_all(format!("NOT TESTED: {why}\n").as_bytes()).unwrap();
        Self { path: at.into(), shell: None }
    }

    pub fn fill(&self) {
        if self.shell.is_some() {
            let mut filler = File::create(self.path.join("filler")).unwrap();
            let error = io::copy(&mut io::repeat(1), &mut filler).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        }
    }

    pub fn free(&self) {
        let _ = fs::remove_file(self.path.join("filler"));
    }

    /// `ro` or `rw`. No file may be open for writing.
    pub fn remount(&mut self, mode: &str) {
        if let Some(shell) = &mut self.shell {
            writeln!(shell.stdin.as_mut().unwrap(), "{mode}").unwrap();
            assert!(says_ok(shell), "cannot remount {mode}");
        }
    }
}

fn says_ok(shell: &mut Child) -> bool {
    let mut line = String::new();
    BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut line).is_ok() && line == "ok\n"
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.shell.as_mut().map(Child::wait);
    }
}
