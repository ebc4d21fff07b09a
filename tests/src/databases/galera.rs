//! A Galera cluster with its stock timers. Each member has a network namespace, which reaches only the others.

use std::path::Path;
use std::process::Command;

use super::MariaDb;
use super::proxy::Proxy;
use crate::{run, wait_for};

const PROVIDER: &str = "/usr/lib/galera/libgalera_smm.so";

pub struct Galera {
    pub members: [MariaDb; Self::SIZE],
    proxy: Proxy,
    namespaces: Namespaces,
}

impl Galera {
    pub const SIZE: usize = 3;

    /// Returns when all are in step, with an empty database `deuteron`.
    pub fn install() -> Self {
        assert!(Path::new(PROVIDER).exists(), "Galera is missing; run scripts/install-packages galera");
        let namespaces = Namespaces::create();
        let members = std::array::from_fn(|index| MariaDb::blank(Some(namespaces.namespace(index))));
        let proxy =
            Proxy::to(&members.each_ref().map(|member: &MariaDb| member.socket().display().to_string()));
        let galera = Self { members, proxy, namespaces };
        galera.members[0].make_system_tables();
        galera.start(0, "--wsrep-new-cluster");
        (1..Self::SIZE).for_each(|index| galera.start(index, ""));
        galera.wait_until_whole();
        galera.members[0].create("deuteron");
        galera
    }

    /// Of a proxy that gives each session to the next member.
    pub fn port(&self) -> u16 {
        self.proxy.port.number
    }

    pub fn url(&self) -> String {
        MariaDb::url_by_port(self.port())
    }

    /// `meanwhile` runs once the others have gone on without it.
    pub fn kill_during(&self, index: usize, meanwhile: impl FnOnce()) {
        self.members[index].crash();
        self.without(index, meanwhile);
        self.start(index, "");
        self.take_back(index);
    }

    /// Its clients still reach it. `meanwhile` runs once it knows that it is alone.
    pub fn cut_off_during(&self, index: usize, meanwhile: impl FnOnce()) {
        self.namespaces.ip(&format!("link set member{index} nomaster"));
        wait_for(|| self.status(index, "wsrep_cluster_status"), "non-Primary");
        self.without(index, meanwhile);
        self.namespaces.ip(&format!("link set member{index} master underlay"));
        self.take_back(index);
    }

    fn without(&self, index: usize, meanwhile: impl FnOnce()) {
        self.proxy.set_in_use(index, false);
        let other = (index + 1) % Self::SIZE;
        wait_for(|| ["wsrep_cluster_size", "wsrep_ready"].map(|name| self.status(other, name)), ["2", "ON"]);
        meanwhile();
    }

    fn take_back(&self, index: usize) {
        self.wait_until_whole();
        self.proxy.set_in_use(index, true);
    }

    fn wait_until_whole(&self) {
        for index in 0..Self::SIZE {
            let names = ["wsrep_cluster_size", "wsrep_local_state_comment"];
            wait_for(|| names.map(|name| self.status(index, name)), ["3", "Synced"]);
        }
    }

    fn status(&self, index: usize, name: &str) -> String {
        let row = self.members[index].try_query(&format!("SHOW STATUS LIKE '{name}'")).stdout;
        row.split_whitespace().nth(1).unwrap_or_default().into()
    }

    fn start(&self, index: usize, more: &str) {
        let all = (0..Self::SIZE).map(address).collect::<Vec<_>>().join(",");
        self.members[index].start(&format!(
            "--binlog-format=ROW --innodb-autoinc-lock-mode=2 --wsrep-on --wsrep-provider={PROVIDER} \
             --wsrep-provider-options=gcache.size=32M --wsrep-cluster-address=gcomm://{all} \
             --wsrep-node-address={} --wsrep-node-name=member{index} {more}",
            address(index)
        ));
    }
}

fn address(index: usize) -> String {
    format!("192.0.2.{}", index + 1)
}

/// The members' namespaces, and one more with the bridge between them.
struct Namespaces(String);

impl Namespaces {
    fn create() -> Self {
        let namespaces = Self(format!("galera-{:08x}", rand::random::<u32>()));
        ip(&format!("netns add {}", namespaces.0));
        namespaces.ip("link add underlay up type bridge");
        for index in 0..Galera::SIZE {
            let name = namespaces.namespace(index);
            ip(&format!("netns add {name}"));
            namespaces
                .ip(&format!("link add member{index} up master underlay type veth peer eth0 netns {name}"));
            for words in
                [&format!("address add {}/24 dev eth0", address(index)), "link set eth0 up", "link set lo up"]
            {
                ip(&format!("-n {name} {words}"));
            }
        }
        namespaces
    }

    fn namespace(&self, index: usize) -> String {
        format!("{}-{index}", self.0)
    }

    fn ip(&self, words: &str) {
        ip(&format!("-n {} {words}", self.0));
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        for name in (0..Galera::SIZE).map(|index| self.namespace(index)).chain([self.0.clone()]) {
            drop(run(Command::new("ip").args(["netns", "delete", &name])));
        }
    }
}

#[track_caller]
fn ip(words: &str) {
    run(Command::new("ip").args(words.split(' '))).succeeds();
}
