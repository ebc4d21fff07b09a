//! A real PostgreSQL on loopback, with a password.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::{User, chown};
use tempfile::TempDir;

use crate::{FreePort, run};

const LOGIN: &str = "tester:p%40ss%2Fword";

pub struct Postgres {
    folder: TempDir,
    port: FreePort,
}

impl Postgres {
    /// Returns when it is running.
    pub fn install() -> Self {
        let postgres = Self::blank();
        fs::write(postgres.folder.path().join("password"), "p@ss/word").unwrap();
        let options = "-D data -U tester --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N";
        run(postgres.command("initdb").args(options.split(' '))).succeeds();
        postgres.start();
        postgres
    }

    pub(crate) fn blank() -> Self {
        Self { folder: TempDir::new_in("/tmp").unwrap(), port: FreePort::take() }
    }

    /// Starts afresh as a standby.
    pub(crate) fn follow(&self, primary: &Self) {
        self.crash();
        drop(fs::remove_dir_all(self.folder.path().join("data")));
        let source = primary.url().replace("+psycopg2", "");
        run(self.command("pg_basebackup").args(["-D", "data", "-RN", "-c", "fast", "-d", &source]))
            .succeeds();
        self.start();
    }

    pub fn url(&self) -> String {
        Self::url_by_port(self.port.number)
    }

    pub(crate) fn url_by_port(port: u16) -> String {
        format!("postgresql+psycopg2://{LOGIN}@127.0.0.1:{port}/postgres")
    }

    /// For a relay that listens in `folder`.
    pub fn url_by_socket(folder: &Path) -> String {
        format!("postgresql://{LOGIN}@/postgres?host={}", folder.display())
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// A line for each row.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        run(self.command("psql").args(["-XAtc", sql, &self.url().replace("+psycopg2", "")])).succeeds()
    }

    pub fn start(&self) {
        let options = format!("-h 127.0.0.1 -p {} --unix_socket_directories=", self.port.number);
        run(self.command("pg_ctl").args(["start", "-D", "data", "-l", "log", "-o", &options])).succeeds();
    }

    pub fn crash(&self) {
        drop(run(self.command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"])));
    }

    /// PostgreSQL refuses to run as root, and Debian keeps it off the PATH.
    fn command(&self, program: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let found =
            versions.map(|version| version.path().join("bin").join(program)).find(|path| path.exists());
        let nobody = User::from_name("nobody").unwrap().unwrap();
        chown(self.folder.path(), Some(nobody.uid), None).unwrap();
        let mut command = Command::new(found.unwrap_or(program.into()));
        command.current_dir(&self.folder).uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
