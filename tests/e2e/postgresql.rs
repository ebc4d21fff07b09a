//! A lab whose server reaches a real PostgreSQL over TCP, with a password.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use deuteron_tests::{FreePort, Lab, run};
use nix::unistd::{User, chown};
use tempfile::TempDir;

struct Postgres {
    folder: TempDir,
    port: FreePort,
}

impl Postgres {
    fn install() -> Self {
        let postgres = Self { folder: TempDir::new_in("/tmp").unwrap(), port: FreePort::take() };
        fs::write(postgres.folder.path().join("password"), "p@ss/word").unwrap();
        let options = "-D data -U tester --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N";
        run(postgres.command("initdb").args(options.split(' '))).succeeds();
        postgres
    }

    fn start(&self) {
        let options = format!("-h 127.0.0.1 -p {} --unix_socket_directories=", self.port.number);
        run(self.command("pg_ctl").args(["start", "-D", "data", "-l", "log", "-o", &options])).succeeds();
    }

    fn crash(&self) {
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

#[test]
fn guests_talk_through_a_crash_of_the_database_and_of_the_server() {
    let postgres = Postgres::install();
    postgres.start();
    let url =
        format!("postgresql+psycopg2://tester:p%40ss%2Fword@127.0.0.1:{}/postgres", postgres.port.number);
    let lab = Lab::up(&format!("--nodes 2 --database {url}"));
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    a.wait_to_reach(b.ip());
    assert!(!lab.dir().join("server1/deuteron.sqlite").exists());

    lab.settle();
    let flows = lab.all_flows();
    postgres.crash();
    a.wait_to_reach(b.ip());
    lab.control("kill server1");
    postgres.start();
    lab.control("start server1");
    lab.settle();
    assert_eq!(lab.all_flows(), flows);
    lab.guest("c", "node2", &network).wait_to_reach(a.ip());
    assert!(
        !lab.log("server1/server.log").contains("ss/word") && !lab.log("server1/server.log").contains("p%40")
    );
}
