//! What both servers stand on: one MariaDB, and one Keystone.

use std::path::{Path, PathBuf};
use std::process::Command;

use deuteron_tests::{Daemon, FreePort, json, run, wait_until};

pub fn script(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts").join(name))
}

/// At its default settings, under which each commit is synced to disk.
pub struct MariaDb {
    _daemon: Daemon,
    socket: PathBuf,
}

impl MariaDb {
    pub fn start(folder: &Path) -> Self {
        let (data, socket) = (folder.join("mariadb"), folder.join("mariadb.sock"));
        let command = |program| {
            let mut command = Command::new(program);
            command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin");
            command.arg("--no-defaults").arg(format!("--datadir={}", data.display()));
            command.args(nix::unistd::geteuid().is_root().then_some("--user=root"));
            command
        };
        let install = ["--auth-root-authentication-method=normal", "--skip-test-db"];
        run(command("mariadb-install-db").args(install)).succeeds();
        let serve = ["--skip-networking".into(), format!("--socket={}", socket.display())];
        let daemon = Daemon::start(command("mariadbd").args(serve), folder.join("mariadb.log"));
        let database = Self { _daemon: daemon, socket };
        wait_until("MariaDB answers", || run(&mut database.client("SELECT 1")).code == Some(0));
        assert_eq!(database.query("SELECT @@innodb_flush_log_at_trx_commit"), "1");
        database
    }

    /// Returns the URL of a new database.
    pub fn create(&self, name: &str) -> String {
        self.query(&format!("CREATE DATABASE {name} CHARACTER SET utf8"));
        format!("mysql+pymysql://root@/{name}?unix_socket={}&charset=utf8", self.socket.display())
    }

    pub fn query(&self, sql: &str) -> String {
        run(&mut self.client(sql)).succeeds().trim().into()
    }

    fn client(&self, sql: &str) -> Command {
        let mut command = Command::new("mariadb");
        command.args(["--no-defaults", "-N", "-u", "root", "-e", sql, "-S"]).arg(&self.socket);
        command
    }
}

pub struct Keystone {
    folder: PathBuf,
    port: FreePort,
}

impl Keystone {
    pub fn start(folder: &Path) -> Self {
        let keystone = Self { folder: folder.into(), port: FreePort::take() };
        run(script("keystone").arg("start").arg(folder).arg(keystone.port.number.to_string())).succeeds();
        keystone
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v3", self.port.number)
    }

    /// The token of an ordinary member of a project, to whom the policy and the quotas apply.
    pub fn log_in(&self) -> String {
        let user = json!({"name": "member", "password": "member-secret", "domain": {"id": "default"}});
        let auth = json!({
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": "demo", "domain": {"id": "default"}}},
        });
        let http = deuteron_lab::plain_http().timeout(None).build().unwrap();
        let answer = http.post(self.url() + "/auth/tokens").json(&json!({"auth": auth})).send().unwrap();
        answer.error_for_status().unwrap().headers()["x-subject-token"].to_str().unwrap().into()
    }
}

impl Drop for Keystone {
    fn drop(&mut self) {
        drop(run(script("keystone").arg("stop").arg(&self.folder)));
    }
}
