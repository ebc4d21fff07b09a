//! Rendered configurations, as the real HAProxy reads them.

use std::io::Write;
use std::process::Command;

use deuteron_protocol::appliance::ApplianceNetwork;
use deuteron_protocol::features::load_balancer::Proxy;
use deuteron_topology::features::load_balancer::HAPROXY;

use deuteron_topology::features::load_balancer::*;
use deuteron_topology::{Id, Mac, Meta};

use super::checks::{Checks, state_file};
use super::config::render;
use super::{NOBODY, master};
use crate::installed_programs;

const HOSTILE: [&str; 19] = [
    "a b\tc",
    "\"",
    "'",
    "a'b",
    "x\n  no-such-keyword",
    "x\r\nSet-Cookie: a",
    "# x",
    "$HOME",
    "${HOME}",
    "%[src",
    "100%",
    "} {",
    "\\",
    "-f",
    "--",
    "),lua.x(",
    "if",
    "é\0x",
    "",
];

fn network(addresses: [&str; 2]) -> ApplianceNetwork {
    let addresses = addresses.map(|address| address.parse().unwrap()).into();
    ApplianceNetwork {
        port: Id::NIL,
        mac: Mac::ZERO,
        mtu: 1500,
        addresses,
        routes: vec![],
        forwards: false,
        uses_low_ports: false,
    }
}

fn empty(address: &str) -> Proxy {
    let (listeners, pools, members, monitors, policies, rules) = Default::default();
    Proxy { address: address.parse().unwrap(), listeners, pools, members, monitors, policies, rules }
}

/// With one member, and `text` in every field that takes any.
fn add_pool(proxy: &mut Proxy, check: HealthCheck, kind: Option<PersistenceKind>, text: &str) -> Id<Pool> {
    let (pool, balancer, meta, text) = (Id::random(), Id::NIL, Meta::default, || Some(text.to_owned()));
    let algorithms = [Algorithm::RoundRobin, Algorithm::SourceIpPort, Algorithm::LeastConnections];
    let is_odd = proxy.pools.len() % 2 == 1;
    proxy.pools.push(Pool {
        id: pool,
        meta: meta(),
        balancer,
        admin_state_up: true,
        protocol: if is_odd { BalancedProtocol::Proxy } else { BalancedProtocol::Http },
        algorithm: algorithms[proxy.pools.len() % 3],
        persistence: kind.map(|kind| Persistence { kind, cookie_name: text() }),
    });
    proxy.members.push(Member {
        id: Id::random(),
        meta: meta(),
        balancer,
        pool,
        admin_state_up: true,
        address: proxy.address,
        port: 8080,
        subnet: None,
        weight: 3,
        backup: is_odd,
        monitor_address: None,
        monitor_port: is_odd.then_some(81),
        is_healthy: None,
    });
    proxy.monitors.push(HealthMonitor {
        id: Id::random(),
        meta: meta(),
        balancer,
        pool,
        admin_state_up: true,
        check,
        delay: u32::MAX,
        timeout: 1,
        max_retries: 2,
        max_retries_down: 3,
        http_method: text(),
        url_path: text(),
        expected_codes: text(),
        is_http_1_1: Some(is_odd),
        domain_name: text(),
    });
    pool
}

fn add_listener(proxy: &mut Proxy, protocol: BalancedProtocol, pool: Id<Pool>) -> Id<Listener> {
    let (id, port) = (Id::random(), 80 + u16::try_from(proxy.listeners.len()).unwrap());
    let headers = [ForwardedHeader::For, ForwardedHeader::Port, ForwardedHeader::Proto];
    proxy.listeners.push(Listener {
        id,
        meta: Meta::default(),
        key: serde_json::from_str("1").unwrap(),
        balancer: Id::NIL,
        admin_state_up: true,
        protocol,
        port,
        default_pool: Some(pool),
        allowed_cidrs: Some(["192.0.2.0/24", "2001:db8::/32"].map(|it| it.parse().unwrap()).into()),
        proxying: ProxyOptions {
            connection_limit: 10,
            insert_headers: headers.map(|it| (it, true)).into(),
            ..ProxyOptions::default()
        },
    });
    id
}

/// Every action, each with a rule of every kind.
fn add_policies(proxy: &mut Proxy, listener: Id<Listener>, pool: Id<Pool>, text: &str) {
    use {Comparison::*, L7Action::*, L7Subject::*};
    let (balancer, meta, some) = (Id::NIL, Meta::default, || Some(text.to_owned()));
    for action in [RedirectToPool, Reject, RedirectToUrl, RedirectPrefix] {
        let policy = Id::random();
        proxy.policies.push(L7Policy {
            id: policy,
            meta: meta(),
            balancer,
            listener,
            admin_state_up: true,
            position: 1,
            action,
            redirect_pool: Some(pool),
            redirect_url: some(),
            redirect_prefix: some(),
            redirect_http_code: None,
        });
        for subject in [HostName, Path, FileType, Header, Cookie] {
            for comparison in [EqualTo, StartsWith, EndsWith, Contains, Regex] {
                let value = if comparison == Regex { format!("\\Q{text}\\E") } else { text.to_owned() };
                proxy.rules.push(L7Rule {
                    id: Id::random(),
                    meta: meta(),
                    balancer,
                    policy,
                    admin_state_up: true,
                    subject,
                    key: some(),
                    comparison,
                    value,
                    invert: comparison == Contains,
                });
            }
        }
    }
}

fn everything(address: &str, text: &str) -> Proxy {
    use {HealthCheck::*, PersistenceKind::*};
    let mut proxy = empty(address);
    for (check, kind) in [
        (Http, Some(AppCookie)),
        (Https, Some(HttpCookie)),
        (Tcp, Some(SourceIp)),
        (TlsHello, None),
        (UdpConnect, None),
    ] {
        let pool = add_pool(&mut proxy, check, kind, text);
        add_listener(&mut proxy, BalancedProtocol::Tcp, pool);
        let listener = add_listener(&mut proxy, BalancedProtocol::Http, pool);
        add_policies(&mut proxy, listener, if kind.is_some() { pool } else { Id::random() }, text);
    }
    proxy
}

fn text_of(proxy: &Proxy) -> Option<String> {
    let network = network(["192.0.2.5/24", "2001:db8::5/64"]);
    render(proxy, &network, NOBODY, false).map(|config| config.text.to_string())
}

/// A warning counts as a refusal.
fn check(proxy: &Proxy) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(super::STATE_FILE), state_file(proxy, None)).unwrap();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let text = text_of(proxy).unwrap().replace(" /run/", &format!(" {}/", folder.path().display()));
    file.write_all(text.as_bytes()).unwrap();
    let haproxy = installed_programs().remove(&HAPROXY).expect("this test needs haproxy");
    let output = Command::new(haproxy).args(["-c", "-dW", "-f"]).arg(file.path()).output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
}

#[test]
fn every_feature_is_accepted_in_both_families() {
    for (address, text) in [("192.0.2.10", "200-204, 301"), ("2001:db8::10", "plain")] {
        assert_eq!(check(&everything(address, text)), Ok(()));
    }
}

#[test]
fn hostile_text_is_accepted_and_adds_no_line_or_word() {
    let shape = |text| {
        let config = text_of(&everything("192.0.2.10", text)).unwrap();
        let lines = config.lines().map(|line| line.split_whitespace().count());
        (lines.clone().count(), lines.sum::<usize>())
    };
    for text in HOSTILE {
        assert_eq!(check(&everything("192.0.2.10", text)), Ok(()), "{text:?}");
        let (found, plain) = (shape(text), shape("plain"));
        assert!(found.0 <= plain.0 && found.1 <= plain.1, "{text:?}");
    }
}

#[test]
fn a_bad_expression_is_refused_with_the_reason() {
    let mut proxy = everything("192.0.2.10", "plain");
    proxy.rules[4].value = "(".into();
    assert!(master::alert(&check(&proxy).unwrap_err()).unwrap().contains("regex"));
}

#[test]
fn it_runs_for_checks_alone_but_not_for_udp_or_for_nothing() {
    let mut proxy = empty("192.0.2.10");
    let pool = add_pool(&mut proxy, HealthCheck::UdpConnect, None, "");
    add_listener(&mut proxy, BalancedProtocol::Udp, pool);
    assert_eq!(text_of(&proxy), None);
    add_pool(&mut proxy, HealthCheck::Tcp, None, "");
    assert_eq!(check(&proxy), Ok(()));
}

#[test]
fn health_carries_over_and_changes_no_configuration() {
    let mut proxy = everything("192.0.2.10", "plain");
    let before = text_of(&proxy);
    proxy.members[0].is_healthy = Some(false);
    proxy.members[1].is_healthy = Some(true);
    assert_eq!(text_of(&proxy), before);
    let file = state_file(&proxy, None);
    let checks = Checks::parse(&file).unwrap();
    assert_eq!(state_file(&proxy, Some(&checks)), file);
    let id = |index: usize| proxy.members[index].id.uuid();
    assert_eq!(Vec::from_iter(checks.results(&proxy)), [(id(0), false), (id(1), true)]);
}
