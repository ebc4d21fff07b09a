//! A real MariaDB, with an account that may use its databases and do nothing else.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use nix::unistd::{User, chown};
use tempfile::TempDir;

use crate::{Outcome, run, wait_until};

const SMALL: &str = "--innodb-log-file-size=8M --innodb-buffer-pool-size=32M --innodb-use-native-aio=0";
const LOG_LINES_SHOWN: usize = 25;

pub struct MariaDb {
    folder: TempDir,
    namespace: Option<String>,
    process: Mutex<Option<Child>>,
}

impl MariaDb {
    /// Returns when it is running, with an empty database `deuteron`.
    pub fn install() -> Self {
        let server = Self::blank(None);
        server.make_system_tables();
        server.start("--skip-networking");
        server.create("deuteron");
        server
    }

    pub(super) fn blank(namespace: Option<String>) -> Self {
        let server = Self { folder: TempDir::new_in("/tmp").unwrap(), namespace, process: Mutex::default() };
        fs::create_dir(server.data()).unwrap();
        let nobody = User::from_name("nobody").unwrap().unwrap();
        for folder in [server.folder.path(), &server.data()] {
            chown(folder, Some(nobody.uid), Some(nobody.gid)).unwrap();
        }
        server
    }

    pub(super) fn make_system_tables(&self) {
        let options = "--auth-root-authentication-method=normal --skip-test-db";
        run(&mut self.command("mariadb-install-db", options)).succeeds();
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    pub fn url(&self, name: &str) -> String {
        Self::url_by_socket(&self.socket(), name)
    }

    pub fn url_by_socket(socket: &Path, name: &str) -> String {
        format!("mysql+pymysql://tester:secret@/{name}?unix_socket={}", socket.display())
    }

    pub(super) fn url_by_port(port: u16) -> String {
        format!("mysql+pymysql://tester:secret@127.0.0.1:{port}/deuteron")
    }

    pub fn create(&self, name: &str) {
        self.query(&format!(
            "CREATE DATABASE {name}; GRANT ALL ON {name}.* TO tester@localhost IDENTIFIED BY 'secret'"
        ));
    }

    /// A line for each row.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.try_query(sql).succeeds().trim().into()
    }

    pub(super) fn try_query(&self, sql: &str) -> Outcome {
        run(Command::new("mariadb").args(["--no-defaults", "-uroot", "-NBe", sql, "-S"]).arg(self.socket()))
    }

    pub(super) fn start(&self, options: &str) {
        let log = File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let mut command = self.command("mariadbd", options);
        command.arg("--socket").arg(self.socket());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut process = self.process.lock().unwrap();
        let child = process.insert(command.spawn().unwrap());
        wait_until("MariaDB answers", || {
            assert_eq!(child.try_wait().unwrap(), None, "MariaDB has ended");
            self.try_query("SELECT 1").code == Some(0)
        });
    }

    pub(super) fn crash(&self) {
        let mut process = self.process.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if let Some(mut child) = process.take() {
            drop(child.kill());
            drop(child.wait());
        }
    }

    fn command(&self, program: &str, options: &str) -> Command {
        let enter = self.namespace.iter().flat_map(|name| ["ip", "netns", "exec", name]);
        let mut words = enter.chain([program, "--no-defaults", "--user=nobody", "--skip-name-resolve"]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(SMALL.split(' ')).args(options.split_whitespace());
        command.arg(format!("--datadir={}", self.data().display()));
        command.arg(format!("--tmpdir={}", self.folder.path().display())).current_dir(&self.folder);
        command
    }
}

impl Drop for MariaDb {
    fn drop(&mut self) {
        self.crash();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- MariaDB\n{}", lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
        }
    }
}
