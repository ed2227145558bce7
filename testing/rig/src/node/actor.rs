//! A process that does what each line on its input says, and then answers with a line.

use std::{
    fs,
    io::{BufRead as _, BufReader, Write as _},
    os::unix::fs::symlink,
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
};

use rustix::thread::UnshareFlags;

pub(super) const VARIABLE: &str = "PROBELIGHT_ACTOR";

pub struct Actor {
    child: Child,
    answers: BufReader<ChildStdout>,
}

/// Moves the calling thread, and what it starts, into new namespaces.
#[allow(unsafe_code, reason = "this is a system call")]
pub fn unshare(flags: UnshareFlags) {
    // SAFETY: only unsharing the table of files is unsafe, and no caller asks for that.
    unsafe { rustix::thread::unshare_unsafe(flags) }.unwrap();
}

impl Actor {
    /// The kernel names a process after the file that it runs, so it runs through a link.
    pub fn start(name: &str, folder: &Path, cgroup: &Path, namespaces: UnshareFlags) -> Self {
        let link = folder.join(name);
        let _ = symlink(std::env::current_exe().unwrap(), &link);
        let spawn = move || {
            unshare(namespaces);
            Command::new(link)
                .env(VARIABLE, "1")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut child = thread::spawn(spawn).join().unwrap();
        fs::create_dir_all(cgroup).unwrap();
        fs::write(cgroup.join("cgroup.procs"), child.id().to_string()).unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.tell(command);
        self.answer()
    }

    /// Returns at once. [`Self::answer`] waits for the command to end.
    pub fn tell(&mut self, command: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}").unwrap();
    }

    pub fn answer(&mut self) -> String {
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim_end().to_owned()
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn run(command: &str) {
    let mut words = command.split(' ');
    assert!(
        Command::new(words.next().unwrap()).args(words).status().unwrap().success(),
        "{command}"
    );
}
