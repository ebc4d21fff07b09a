//! HAProxy and the UDP probes, with members and clients in the test.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use deuteron_protocol::FeatureConfigs;
use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatus};
use deuteron_protocol::features::load_balancer::{Counters, ListenerStatistics, Proxy};
use deuteron_topology::features::load_balancer::*;
use deuteron_topology::{Appliance, Id, Meta};
use nix::sys::signal::Signal;

use crate::appliances::{Node, WORLD, WORLD_V6, is_alive, network, pids, sealed, signal};
use crate::rig::until;

/// Answers every request with its name.
struct Web {
    address: SocketAddr,
    /// Then `/health` fails.
    is_sick: Arc<AtomicBool>,
}

impl Web {
    fn start(name: &'static str, address: &str) -> Self {
        let (listener, is_sick) = (TcpListener::bind((address, 0)).unwrap(), Arc::<AtomicBool>::default());
        let web = Self { address: listener.local_addr().unwrap(), is_sick: is_sick.clone() };
        let serve = move |stream: TcpStream| -> io::Result<()> {
            let mut stream = BufReader::new(stream);
            loop {
                let is_failing = head(&mut stream)?.contains(" /health ") && is_sick.load(Relaxed);
                let (status, length) = (if is_failing { 500 } else { 200 }, name.len());
                let answer = format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\n\r\n{name}");
                stream.get_mut().write_all(answer.as_bytes())?;
            }
        };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serve = serve.clone();
                thread::spawn(move || serve(stream));
            }
        });
        web
    }
}

fn head(stream: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, Duration::from_secs(5))?;
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// The member's name, or else the status and any location.
    fn get(&mut self, path: &str, header: &str) -> io::Result<String> {
        let host = if header.starts_with("Host:") { "" } else { "Host: any\r\n" };
        let header = if header.is_empty() { String::new() } else { format!("{header}\r\n") };
        self.0.get_mut().write_all(format!("GET {path} HTTP/1.1\r\n{host}{header}\r\n").as_bytes())?;
        let head = head(&mut self.0)?;
        let field = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; field("content-length: ").unwrap().parse().unwrap()];
        self.0.read_exact(&mut body)?;
        Ok(match &head[9..12] {
            "200" => String::from_utf8(body).unwrap(),
            status => format!("{status}{}", field("location:").unwrap_or_default()),
        })
    }
}

struct Balancer {
    id: Id<Appliance>,
    proxy: Proxy,
}

impl Balancer {
    /// With one listener, whose pool is the first.
    fn new(address: &str, members: &[&Web]) -> Self {
        let (listeners, pools, no_members, monitors, policies, rules) = Default::default();
        let address = address.parse().unwrap();
        let proxy = Proxy { address, listeners, pools, members: no_members, monitors, policies, rules };
        let mut balancer = Self { id: Id::random(), proxy };
        let pool = balancer.pool(BalancedProtocol::Http, members.iter().map(|web| web.address));
        balancer.proxy.listeners.push(Listener {
            id: Id::random(),
            meta: Meta::default(),
            key: serde_json::from_str("1").unwrap(),
            balancer: Id::NIL,
            admin_state_up: true,
            protocol: BalancedProtocol::Http,
            port: 80,
            default_pool: Some(pool),
            allowed_cidrs: None,
            proxying: ProxyOptions::default(),
        });
        balancer
    }

    fn pool(
        &mut self,
        protocol: BalancedProtocol,
        members: impl IntoIterator<Item = SocketAddr>,
    ) -> Id<Pool> {
        let (id, meta, balancer, admin_state_up) = (Id::random(), Meta::default(), Id::NIL, true);
        let (algorithm, persistence) = (Algorithm::RoundRobin, None);
        self.proxy.pools.push(Pool { id, meta, balancer, admin_state_up, protocol, algorithm, persistence });
        self.proxy.members.extend(members.into_iter().map(|at| Member {
            id: Id::random(),
            meta: Meta::default(),
            balancer,
            pool: id,
            admin_state_up,
            address: at.ip(),
            port: at.port(),
            subnet: None,
            weight: 1,
            backup: false,
            monitor_address: None,
            monitor_port: None,
            is_healthy: None,
        }));
        id
    }

    fn monitor(&mut self, pool: Id<Pool>, check: HealthCheck) {
        self.proxy.monitors.push(HealthMonitor {
            id: Id::random(),
            meta: Meta::default(),
            balancer: Id::NIL,
            pool,
            admin_state_up: true,
            check,
            delay: 1,
            timeout: 1,
            max_retries: 1,
            max_retries_down: 3,
            http_method: None,
            url_path: Some("/health".into()),
            expected_codes: None,
            is_http_1_1: None,
            domain_name: None,
        });
    }

    /// A redirect leads to `url`, and a request for a pool to the last one.
    fn policy(&mut self, action: L7Action, url: &str, rules: &[(L7Subject, Comparison, &str)]) {
        let (id, balancer, admin_state_up) = (Id::random(), Id::NIL, true);
        self.proxy.policies.push(L7Policy {
            id,
            meta: Meta::default(),
            balancer,
            listener: self.proxy.listeners[0].id,
            admin_state_up,
            position: 1,
            action,
            redirect_pool: self.proxy.pools.last().map(|pool| pool.id),
            redirect_url: Some(url.into()),
            redirect_prefix: Some(url.into()),
            redirect_http_code: None,
        });
        self.proxy.rules.extend(rules.iter().map(|&(subject, comparison, value)| L7Rule {
            id: Id::random(),
            meta: Meta::default(),
            balancer,
            policy: id,
            admin_state_up,
            subject,
            key: Some("X-Key".into()),
            comparison,
            value: value.into(),
            invert: false,
        }));
    }

    async fn tell(&self, node: &mut Node) {
        let mut network = network("proxy", &["198.51.100.10/24", "2001:db8::10/64"]);
        network.addresses.push(self.proxy.address.into());
        let plan =
            AppliancePlan { network, role: Default::default(), config: FeatureConfigs::of(&self.proxy) };
        node.assign(true, vec![(self.id, Some(plan))]).await;
    }

    fn address(&self) -> SocketAddr {
        (self.proxy.address, 80).into()
    }

    fn get(&self, path: &str, header: &str) -> String {
        let answer = Client::connect(self.address()).and_then(|mut client| client.get(path, header));
        answer.unwrap_or_else(|error| error.to_string())
    }

    /// Those that answer, in one word.
    fn members(&self) -> String {
        BTreeSet::from_iter((0..6).map(|_| self.get("/", ""))).into_iter().collect()
    }

    /// Until its port is on the switch, and these members answer.
    async fn wait_for(&self, node: &Node, members: &str) {
        until(|| node.ovs.vsctl("list-ports br-int").contains("apl-") && self.members() == members).await;
    }

    /// Takes each member's health in turn, as U or D.
    async fn wait_for_health(&self, node: &mut Node, letters: &str) {
        let ids = self.proxy.members.iter().map(|member| member.id.uuid());
        let health = ids.zip(letters.chars().map(|letter| letter == 'U')).collect();
        node.status_where(self.id, |status| status.problem.is_none() && status.health == health).await;
    }

    async fn counters_where(&self, node: &mut Node, holds: impl Fn(&Counters) -> bool) -> Counters {
        let listener = self.proxy.listeners[0].id.uuid();
        let counters = |status: &ApplianceStatus| {
            status.features.get::<ListenerStatistics>().unwrap()?.0.remove(&listener)
        };
        counters(&node.status_where(self.id, |status| counters(status).as_ref().is_some_and(&holds)).await)
            .unwrap()
    }
}

#[test]
fn changes_lose_no_request_and_a_refused_one_leaves_the_former_in_place() {
    sealed(async || {
        let mut node = Node::start().await;
        let [a, b] = ["a", "b"].map(|name| Web::start(name, WORLD));
        let mut balancer = Balancer::new("198.51.100.80", &[&a, &b]);
        balancer.tell(&mut node).await;
        balancer.wait_for(&node, "ab").await;
        let mut idle = Client::connect(balancer.address()).unwrap();
        idle.get("/", "").unwrap();

        let (address, is_done) = (balancer.address(), Arc::<AtomicBool>::default());
        let stop = is_done.clone();
        let load = thread::spawn(move || {
            let requests = std::iter::repeat_with(|| Client::connect(address)?.get("/", ""));
            requests.take_while(|_| !stop.load(Relaxed)).collect::<io::Result<BTreeSet<_>>>().unwrap()
        });
        balancer.policy(L7Action::RedirectToUrl, "", &[(L7Subject::Path, Comparison::EqualTo, "/version")]);
        for (version, weights) in [[0, 1], [1, 1], [3, 1], [1, 0]].into_iter().enumerate() {
            balancer.proxy.members.iter_mut().zip(weights).for_each(|(it, weight)| it.weight = weight);
            balancer.proxy.policies[0].redirect_url = Some(format!("/{version}"));
            balancer.tell(&mut node).await;
            until(|| balancer.get("/version", "") == format!("302 /{version}")).await;
        }
        is_done.store(true, Relaxed);
        assert_eq!(String::from_iter(load.join().unwrap()), "ab");
        assert!("ab".contains(&idle.get("/", "").unwrap()));

        balancer.policy(L7Action::Reject, "", &[(L7Subject::Path, Comparison::Regex, "(")]);
        balancer.tell(&mut node).await;
        let status = node.status_where(balancer.id, |status| status.problem.is_some()).await;
        assert!(status.problem.as_ref().unwrap().contains("regex"), "{status:?}");
        assert_eq!(balancer.members(), "a");
        balancer.proxy.rules[1].value = "^/(x|y)$".into();
        balancer.tell(&mut node).await;
        until(|| balancer.get("/y", "") == "403").await;
        node.status_where(balancer.id, |status| status.problem.is_none()).await;
        // The master, and the only worker that has anything left to do.
        until(|| pids(balancer.id).len() == 2).await;
    });
}

#[test]
fn haproxy_is_adopted_restarted_and_removed_and_keeps_its_counts() {
    sealed(async || {
        let (mut node, web) = (Node::start().await, Web::start("a", WORLD));
        let mut balancer = Balancer::new("198.51.100.80", &[&web]);
        let id = balancer.id;
        balancer.tell(&mut node).await;
        balancer.wait_for(&node, "a").await;
        let mut kept = Client::connect(balancer.address()).unwrap();
        assert_eq!(kept.get("/", "").unwrap(), "a");
        let first = balancer
            .counters_where(&mut node, |it| it.total_connections >= 7 && it.active_connections == 1)
            .await;
        assert!(first.bytes_in > 0 && first.bytes_out > 0, "{first:?}");

        let before = pids(id);
        for pid in &before {
            let read = |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
            assert!(read("stat").split(' ').nth(18).unwrap().parse::<i8>().unwrap() > 0, "it is not nice");
        }
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", before.last().unwrap())).unwrap();
        assert!(limits.contains(&(1 << 30).to_string()), "{limits}");
        node.start_agent().await;
        assert_eq!(kept.get("/", "").unwrap(), "a");
        balancer.tell(&mut node).await;
        let second = balancer.counters_where(&mut node, |_| true).await;
        assert_eq!((pids(id), second.total_connections), (before, first.total_connections));
        drop(kept);

        // A new worker counts from nothing.
        let before = pids(id);
        balancer.proxy.members[0].weight = 2;
        balancer.tell(&mut node).await;
        until(|| !pids(id).is_subset(&before)).await;
        assert_eq!(balancer.members(), "a");
        let mut total = first.total_connections + 6;
        balancer.counters_where(&mut node, |it| it.total_connections == total).await;

        for _adopted_then_own in 0..2 {
            let old = signal(id, Signal::SIGKILL);
            until(|| !old.iter().any(is_alive) && balancer.get("/", "") == "a").await;
            total += 1;
            balancer.counters_where(&mut node, |it| it.total_connections == total).await;
        }

        // It is taken away while no agent runs.
        let last = pids(id);
        node.start_agent().await;
        node.assign(true, vec![]).await;
        until(|| !node.has(id)).await;
        assert!(last.len() == 2 && !last.iter().any(is_alive), "{last:?}");
    });
}

#[test]
fn a_program_that_hangs_is_reported_and_replaced() {
    sealed(async || {
        let (mut node, web) = (Node::start().await, Web::start("a", WORLD));
        let balancer = Balancer::new("198.51.100.80", &[&web]);
        balancer.tell(&mut node).await;
        balancer.wait_for(&node, "a").await;
        balancer.counters_where(&mut node, |it| it.total_connections > 0).await;
        let frozen = signal(balancer.id, Signal::SIGSTOP);
        let status = node.status_where(balancer.id, |status| status.problem.is_some()).await;
        assert!(status.problem.as_ref().unwrap().contains("does not answer"), "{status:?}");
        node.status_where(balancer.id, |status| status.problem.is_none()).await;
        assert!(!frozen.iter().any(is_alive));
        balancer.wait_for(&node, "a").await;
    });
}

#[test]
fn monitors_take_members_out_and_bring_them_back() {
    sealed(async || {
        let mut node = Node::start().await;
        let [a, b] = ["a", "b"].map(|name| Web::start(name, WORLD));
        let mut balancer = Balancer::new("198.51.100.80", &[&a, &b]);
        let port: SocketAddr = format!("{WORLD}:81").parse().unwrap();
        let listen = || (TcpListener::bind(port).unwrap(), UdpSocket::bind(port).unwrap());
        let sockets = listen();
        let web = balancer.proxy.pools[0].id;
        let tcp = balancer.pool(BalancedProtocol::Tcp, [port]);
        let udp = balancer.pool(BalancedProtocol::Udp, [port]);
        for (pool, check) in
            [(web, HealthCheck::Http), (tcp, HealthCheck::Tcp), (udp, HealthCheck::UdpConnect)]
        {
            balancer.monitor(pool, check);
        }
        balancer.tell(&mut node).await;
        balancer.wait_for_health(&mut node, "UUUU").await;
        balancer.wait_for(&node, "ab").await;

        b.is_sick.store(true, Relaxed);
        drop(sockets);
        balancer.wait_for_health(&mut node, "UDDD").await;
        assert_eq!(balancer.members(), "a");

        // Neither a reload nor a crash gives the sick member another chance.
        balancer.policy(L7Action::Reject, "", &[(L7Subject::Path, Comparison::EqualTo, "/x")]);
        balancer.tell(&mut node).await;
        until(|| balancer.get("/x", "") == "403").await;
        assert_eq!(balancer.members(), "a");
        let old = signal(balancer.id, Signal::SIGKILL);
        until(|| !old.iter().any(is_alive) && balancer.get("/x", "") == "403").await;
        assert_eq!(balancer.members(), "a");

        b.is_sick.store(false, Relaxed);
        let _sockets = listen();
        balancer.wait_for_health(&mut node, "UUUU").await;
        assert_eq!(balancer.members(), "ab");
        node.remove(balancer.id).await;
    });
}

#[test]
fn the_first_policy_that_matches_decides_and_text_means_only_itself() {
    use {Comparison::*, L7Action::*, L7Subject::*};
    const HOSTILE: [&str; 4] = [r#"a'b"c#${HOME}\x41%[src]"#, r#""' } || { always_true } # '""#, "-i", "a b"];
    const URL: &str = "http://shop.test/a%20b?c='$HOME'#top";
    sealed(async || {
        let mut node = Node::start().await;
        let [a, b] = ["a", "b"].map(|name| Web::start(name, WORLD_V6));
        let mut balancer = Balancer::new("2001:db8::80", &[&a]);
        balancer.pool(BalancedProtocol::Http, [b.address]);
        balancer.policy(RedirectToPool, "", &[(Path, StartsWith, "/api/open")]);
        balancer.policy(Reject, "", &[(Path, StartsWith, "/api")]);
        balancer.policy(RedirectToUrl, URL, &[(Path, EqualTo, "/old"), (Header, Contains, "es")]);
        balancer.policy(RedirectPrefix, "https://new.test", &[(HostName, EndsWith, ".old.test")]);
        balancer.policy(RedirectToPool, "", &[(FileType, EqualTo, "png")]);
        balancer.policy(RedirectToPool, "", &[(Cookie, Regex, "^[0-9]{2}$")]);
        balancer.policy(RedirectToUrl, "/\r\nX: y", &[(Path, EqualTo, "/split")]);
        balancer.policy(RedirectToPool, "", &[(Header, EqualTo, "x\n  http-request deny")]);
        HOSTILE.iter().for_each(|text| balancer.policy(RedirectToPool, "", &[(Header, EqualTo, text)]));
        balancer.tell(&mut node).await;
        balancer.wait_for(&node, "a").await;
        for (path, header, outcome) in [
            ("/api/open/1", "", "b"),
            ("/api/secret", "", "403"),
            ("/old", "X-Key: yes", &*format!("302 {URL}")),
            ("/old", "X-Key: no", "a"),
            ("/page?q", "Host: WWW.old.test:80", "302 https://new.test/page?q"),
            ("/a.b/c.png?d.e", "", "b"),
            ("/a.png/png", "", "a"),
            ("/", "Cookie: other=1; X-Key=42", "b"),
            ("/", "Cookie: X-Key=421", "a"),
            ("/split", "", "302 /%0D%0AX:%20y"),
            ("/", "X-Key: x", "a"),
        ] {
            assert_eq!(balancer.get(path, header), outcome, "{path} {header}");
        }
        for text in HOSTILE {
            assert_eq!(balancer.get("/", &format!("X-Key: {text}")), "b", "{text}");
        }

        balancer.proxy.listeners[0].allowed_cidrs = Some(vec!["2001:db8:1::/48".parse().unwrap()]);
        balancer.tell(&mut node).await;
        until(|| balancer.get("/", "").contains("reset")).await;
    });
}
