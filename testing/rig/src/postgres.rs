//! A real PostgreSQL for one test: in a temporary folder, on loopback, with TLS and a password.

use std::{
    env, fs,
    io::Write as _,
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt as _, chown},
        process::CommandExt as _,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    programs: PathBuf,
    folder: TempDir,
    port: u16,
}

impl Postgres {
    /// `None` if PostgreSQL is not installed, which is said loudly and is a failure in CI.
    pub fn start() -> Option<Self> {
        Self::start_as(&["127.0.0.1"])
    }

    /// The same, with these alternative names in its certificate.
    pub fn start_as(names: &[&str]) -> Option<Self> {
        let Some(programs) = find_programs() else {
            let missing = "PostgreSQL is not installed: run `cargo xtask setup`";
            assert!(env::var_os("CI").is_none(), "{missing}");
            // Not `eprintln!`, which the test harness would swallow.
            let _ = writeln!(std::io::stderr(), "SKIPPED: {missing}");
            return None;
        };
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { programs, folder: TempDir::new().unwrap(), port };
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let made = rcgen::generate_simple_self_signed(names).unwrap();
        server.own(server.folder.path(), 0o700);
        server.write("server.crt", &made.cert.pem());
        server.write("server.key", &made.signing_key.serialize_pem());
        server.write("password", "sesame");
        server.run(
            "initdb",
            &[
                "-D",
                "data",
                "-U",
                "test",
                "-A",
                "scram-sha-256",
                "--pwfile=password",
                "--no-sync",
                "--no-locale",
                "-E",
                "UTF8",
            ],
        );
        server.resume();
        Some(server)
    }

    pub fn url(&self) -> String {
        let ca = self.folder.path().join("server.crt");
        format!(
            "postgres://test:sesame@127.0.0.1:{}/postgres?sslmode=verify-full&sslrootcert={}",
            self.port,
            ca.display()
        )
    }

    /// Stops it with no checkpoint, so that the next start is a recovery.
    pub fn crash(&self) {
        self.run("pg_ctl", &["-D", "data", "-m", "immediate", "stop"]);
    }

    pub fn resume(&self) {
        let options = format!(
            "-p {} -h 127.0.0.1 -k '' -c shared_buffers=16MB -c fsync=off -c ssl=on \
             -c ssl_cert_file=../server.crt -c ssl_key_file=../server.key",
            self.port
        );
        self.run("pg_ctl", &["-D", "data", "-l", "log", "-t", "300", "-o", &options, "start"]);
    }

    /// Makes a standby that has every commit so far, and gets no later one. The server is stopped
    /// for the copy, since `pg_basebackup` is in another package.
    pub fn make_standby(&self) {
        self.crash();
        let mut copy = Command::new("cp");
        copy.args(["-a", "data", "standby"]).current_dir(self.folder.path());
        assert!(copy.status().unwrap().success());
        self.write("standby/standby.signal", "");
        self.resume();
    }

    /// Crashes the server, and promotes the standby at its address.
    pub fn fail_over(&self) {
        self.crash();
        let [data, standby] = ["data", "standby"].map(|name| self.folder.path().join(name));
        fs::remove_dir_all(&data).unwrap();
        fs::rename(standby, data).unwrap();
        self.resume();
        self.run("pg_ctl", &["-D", "data", "-t", "300", "promote"]);
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
        self.own(&self.folder.path().join(name), 0o600);
    }

    fn own(&self, path: &Path, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        if rustix::process::geteuid().is_root() {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.args(arguments).current_dir(self.folder.path()).stdin(Stdio::null());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let output = self.command(program, arguments).output().unwrap();
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        assert!(
            output.status.success(),
            "{program}: {}{log}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        drop(self.command("pg_ctl", &["-D", "data", "-m", "immediate", "stop"]).output());
    }
}

/// The folder of `initdb`: on PATH, where Debian puts it, or where `cargo xtask setup` unpacks it.
fn find_programs() -> Option<PathBuf> {
    let unpacked =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools/debian/usr/lib/postgresql");
    let versions =
        [PathBuf::from("/usr/lib/postgresql"), unpacked].into_iter().flat_map(fs::read_dir);
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(versions.flatten().flatten().map(|version| version.path().join("bin")))
        .find(|folder| folder.join("initdb").exists())
}
