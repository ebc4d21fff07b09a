//! Running programs, and giving them ports.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// The binary under test: `DEUTERON_BIN`, or the one built beside this executable.
pub fn deuteron_path() -> PathBuf {
    let beside = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("deuteron");
    let path = std::env::var_os("DEUTERON_BIN").map_or_else(beside, PathBuf::from);
    assert!(path.is_file(), "{} is missing: run `cargo build`, or set DEUTERON_BIN", path.display());
    path
}

pub fn deuteron() -> Command {
    deuteron_at(&deuteron_path())
}

/// The same for another build, such as an earlier release.
pub fn deuteron_at(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    // Tests share the machine, and a starved switch must not pass for dead. Benchmarks keep the default.
    if cfg!(debug_assertions) {
        command.env("OS_DEUTERON__BFD_INTERVAL_MS", "900");
    }
    command
}

/// Returns when the command has ended and nothing holds its output open.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    let output = command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    Outcome {
        command: format!("{command:?}"),
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

#[must_use]
pub struct Outcome {
    command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts the exit status, and returns the standard output.
    #[track_caller]
    pub fn exits(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{}\n{}{}", self.command, self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        self.exits(0)
    }

    /// Asserts that it failed as `deuteron` does, saying each of `words`.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) -> String {
        for word in words {
            assert!(self.stderr.contains(word), "{} did not say {word:?}:\n{}", self.command, self.stderr);
        }
        self.exits(2)
    }
}

/// A program that is killed when this is dropped.
pub struct Running {
    process: Child,
    log: PathBuf,
}

impl Running {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).unwrap();
        let process = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { process: process.unwrap(), log: log.into() }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_to_say(&mut self, words: &str) {
        crate::wait_until(&format!("{} says {words:?}", self.log.display()), || {
            assert!(self.process.try_wait().unwrap().is_none(), "it ended");
            self.log().contains(words)
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}

/// Ports on loopback that no other test, in any process, is given while this value lives.
pub struct FreePort {
    /// The first of [`Self::RUN`] in a row, for a lab's servers.
    pub number: u16,
    _lock: File,
}

impl FreePort {
    const RUN: u16 = 3;

    pub fn take() -> Self {
        let locks = std::env::temp_dir().join("deuteron-test-ports");
        std::fs::create_dir_all(&locks).unwrap();
        // Below the lab's OpenFlow ports, and those that the kernel gives to clients.
        let free = (12_000..19_990).step_by(Self::RUN.into()).find_map(|number| {
            let lock = File::create(locks.join(u16::to_string(&number))).ok()?;
            lock.try_lock().ok()?;
            let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
            (number..number + Self::RUN).all(is_free).then_some(Self { number, _lock: lock })
        });
        free.expect("no port is free, or this user may not lock one")
    }
}
