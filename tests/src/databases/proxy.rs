//! HAProxy before a database's servers. As by default, it never ends a session that it has begun.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use tempfile::TempDir;

use crate::{Daemon, FreePort, wait_until};

pub(super) struct Proxy {
    _daemon: Daemon,
    folder: TempDir,
    pub port: FreePort,
}

impl Proxy {
    /// New sessions go to each of these addresses in turn.
    pub fn to(addresses: &[String]) -> Self {
        let (folder, port) = (TempDir::new_in("/tmp").unwrap(), FreePort::take());
        let (file, socket) = (folder.path().join("haproxy.cfg"), folder.path().join("admin"));
        let mut config = format!(
            "global\n nbthread 1\n maxconn 200\n stats socket {} level admin\n\
             listen database\n bind 127.0.0.1:{}\n balance roundrobin\n option redispatch 1\n\
             timeout connect 5s\n timeout client 1h\n timeout server 1h\n",
            socket.display(),
            port.number
        );
        for (index, address) in addresses.iter().enumerate() {
            writeln!(config, " server s{index} {address}").unwrap();
        }
        std::fs::write(&file, config).unwrap();
        let daemon = Daemon::start(Command::new("haproxy").arg("-f").arg(file), folder.path().join("log"));
        wait_until("HAProxy listens", || UnixStream::connect(&socket).is_ok());
        Self { _daemon: daemon, folder, port }
    }

    pub fn set_in_use(&self, index: usize, is_in_use: bool) {
        let mut admin = UnixStream::connect(self.folder.path().join("admin")).unwrap();
        let (state, mut answer) = (if is_in_use { "ready" } else { "maint" }, String::new());
        admin.write_all(format!("set server database/s{index} state {state}\n").as_bytes()).unwrap();
        admin.read_to_string(&mut answer).unwrap();
        assert_eq!(answer.trim(), "");
    }
}
