//! A primary and its replica, which change places as in a planned switchover.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::MariaDb;
use super::proxy::Proxy;
use crate::{FreePort, Postgres, wait_for};

enum Servers {
    MariaDb([MariaDb; 2], FreePort),
    Postgres([Postgres; 2]),
}

pub struct Pair {
    servers: Servers,
    proxy: Proxy,
    primary: AtomicUsize,
}

impl Pair {
    pub fn of_mariadb() -> Self {
        let ports = FreePort::take();
        let servers = [0, 1].map(|index| {
            let server = MariaDb::blank(None);
            server.make_system_tables();
            server.start(&format!(
                "--bind-address=127.0.0.1 --port={} --server-id={} --log-basename=pair --log-bin \
                 --log-slave-updates --read-only={index}",
                ports.number + index,
                index + 1
            ));
            server
        });
        servers[0].create("deuteron");
        let addresses = servers.each_ref().map(|server| server.socket().display().to_string());
        Self::join(Servers::MariaDb(servers, ports), &addresses)
    }

    pub fn of_postgres() -> Self {
        let servers = [Postgres::install(), Postgres::blank()];
        let addresses = servers.each_ref().map(|server| format!("127.0.0.1:{}", server.port()));
        Self::join(Servers::Postgres(servers), &addresses)
    }

    fn join(servers: Servers, addresses: &[String]) -> Self {
        let pair = Self { servers, proxy: Proxy::to(addresses), primary: AtomicUsize::new(0) };
        pair.proxy.set_in_use(1, false);
        pair.replicate();
        pair
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.servers, Servers::Postgres(_))
    }

    /// The proxy's.
    pub fn port(&self) -> u16 {
        self.proxy.port.number
    }

    pub fn url(&self) -> String {
        if self.is_postgres() {
            Postgres::url_by_port(self.port())
        } else {
            MariaDb::url_by_port(self.port())
        }
    }

    /// Of the server that is the primary now.
    pub fn url_past_the_proxy(&self) -> String {
        match &self.servers {
            Servers::MariaDb(servers, _) => self.roles(servers).0.url("deuteron"),
            Servers::Postgres(servers) => self.roles(servers).0.url(),
        }
    }

    /// Makes the primary read-only, and waits for the replica to have all of it. Its sessions go on.
    pub fn step_down(&self) {
        match &self.servers {
            Servers::MariaDb(servers, _) => {
                let (primary, replica) = self.roles(servers);
                let end = primary.query("SET GLOBAL read_only = 1; SELECT @@gtid_binlog_pos");
                assert_eq!(replica.query(&format!("SELECT MASTER_GTID_WAIT('{end}', 90)")), "0");
            }
            Servers::Postgres(servers) => {
                let (primary, replica) = self.roles(servers);
                primary.query("ALTER SYSTEM SET default_transaction_read_only = on");
                primary.query("SELECT pg_reload_conf()");
                wait_for(|| primary.query("SHOW transaction_read_only"), "on\n");
                let writers = format!(
                    "SELECT count(*) FROM pg_stat_activity
                     WHERE backend_type = 'client backend' AND xact_start < '{}'",
                    primary.query("SELECT now()").trim()
                );
                wait_for(|| primary.query(&writers), "0\n");
                let end = primary.query("SELECT pg_current_wal_flush_lsn()");
                wait_for(
                    || replica.query(&format!("SELECT pg_last_wal_replay_lsn() >= '{}'", end.trim())),
                    "t\n",
                );
            }
        }
    }

    /// Makes the replica the primary, and has the proxy send it new sessions. The other one falls behind.
    pub fn promote(&self) {
        match &self.servers {
            Servers::MariaDb(servers, _) => {
                self.roles(servers).1.query("STOP SLAVE; RESET SLAVE ALL; SET GLOBAL read_only = 0");
            }
            Servers::Postgres(servers) => {
                assert_eq!(self.roles(servers).1.query("SELECT pg_promote()"), "t\n")
            }
        }
        let old = self.primary.fetch_xor(1, Ordering::Relaxed);
        self.proxy.set_in_use(old ^ 1, true);
        self.proxy.set_in_use(old, false);
    }

    /// Has the one that is not the primary follow the one that is.
    pub fn replicate(&self) {
        match &self.servers {
            Servers::MariaDb(servers, ports) => {
                let port = ports.number + self.primary.load(Ordering::Relaxed) as u16;
                self.roles(servers).1.query(&format!(
                    "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos;
                     CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root',
                     MASTER_USE_GTID = slave_pos; START SLAVE"
                ));
            }
            Servers::Postgres(servers) => {
                let (primary, replica) = self.roles(servers);
                replica.follow(primary);
            }
        }
    }

    /// The primary, and the other.
    fn roles<'a, T>(&self, servers: &'a [T; 2]) -> (&'a T, &'a T) {
        let primary = self.primary.load(Ordering::Relaxed);
        (&servers[primary], &servers[primary ^ 1])
    }
}
