//! Pools. HAProxy keeps a listener's mode and timeouts in the backend, so a pool has one backend for each
//! set of those in use. They all track one more, which only checks the members.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use deuteron_protocol::appliance::ApplianceNetwork;
use deuteron_protocol::features::load_balancer::Proxy;
use deuteron_topology::Id;
use deuteron_topology::features::load_balancer::{
    Algorithm, BalancedProtocol, HealthCheck, HealthMonitor, Listener, Member, PersistenceKind, Pool,
};

use super::text::{Escaped, Lines, host, milliseconds};
use crate::appliances::source_address;

const MAX_WEIGHT: u16 = 256;
/// Larger numbers share their places on HAProxy's hash ring with these.
const SERVER_NUMBERS: u128 = (1 << 20) - 1;

pub struct Backend<'a> {
    pool: &'a Pool,
    listener: &'a Listener,
}

/// Those that HAProxy carries out.
pub fn monitors(proxy: &Proxy) -> impl Iterator<Item = &HealthMonitor> {
    proxy.monitors.iter().filter(|monitor| monitor.check != HealthCheck::UdpConnect)
}

pub fn members_of(proxy: &Proxy, pool: Id<Pool>) -> impl Iterator<Item = &Member> {
    proxy.members.iter().filter(move |member| member.pool == pool)
}

pub fn mode(is_http: bool) -> &'static str {
    if is_http { "http" } else { "tcp" }
}

impl<'a> Backend<'a> {
    pub fn of(proxy: &'a Proxy, listener: &'a Listener, pool: Id<Pool>) -> Option<Self> {
        let pool = proxy.pools.iter().find(|it| it.id == pool && it.protocol != BalancedProtocol::Udp)?;
        Some(Self { pool, listener })
    }

    pub fn name(&self) -> String {
        let (mode, times) = (mode(self.listener.is_proxied()), &self.listener.proxying);
        format!("{}:{mode}:{}:{}", self.pool.id, times.timeout_member_connect, times.timeout_member_data)
    }

    pub fn has_table(&self) -> bool {
        self.application_cookie().is_some()
    }

    pub fn render(&self, lines: &mut Lines, proxy: &Proxy, network: &ApplianceNetwork) {
        let (pool, times) = (self.pool, &self.listener.proxying);
        lines.section(format_args!("backend {}", self.name()));
        lines.add(format_args!("mode {}", mode(self.listener.is_proxied())));
        lines.add(format_args!("timeout connect {}", milliseconds(times.timeout_member_connect.into())));
        lines.add(format_args!("timeout server {}", milliseconds(times.timeout_member_data.into())));
        lines.add("option allbackups");
        lines.add("option redispatch");
        balance(pool).iter().for_each(|line| lines.add(line));
        let sets_cookie = self.persists_by(PersistenceKind::HttpCookie);
        if sets_cookie {
            lines.add("cookie SRV insert indirect nocache");
        }
        if let Some(cookie) = self.application_cookie() {
            lines.add("stick-table type string len 128 size 10k peers workers");
            lines.add(format_args!("stick store-response res.cook({cookie})"));
            lines.add(format_args!("stick match req.cook({cookie})"));
        }
        let is_checked = monitors(proxy).any(|monitor| monitor.pool == pool.id);
        let mut numbers = BTreeSet::new();
        for member in members_of(proxy, pool.id) {
            let words = [
                Some(format!("id {}", number(member, &mut numbers))),
                Some(format!("weight {}", member.weight.min(MAX_WEIGHT))),
                source(network, member.address),
                member.backup.then(|| "backup".to_owned()),
                sets_cookie.then(|| format!("cookie {}", member.id)),
                (pool.protocol == BalancedProtocol::Proxy).then(|| "send-proxy".to_owned()),
                is_checked.then(|| format!("track {}/{}", pool.id, member.id)),
            ];
            server(lines, member, words);
        }
    }

    fn persists_by(&self, cookie: PersistenceKind) -> bool {
        self.listener.is_proxied() && self.pool.persistence.as_ref().is_some_and(|it| it.kind == cookie)
    }

    fn application_cookie(&self) -> Option<Escaped> {
        let name = self.pool.persistence.as_ref()?.cookie_name.as_deref()?;
        Escaped::argument(name).filter(|_| self.persists_by(PersistenceKind::AppCookie))
    }
}

fn balance(pool: &Pool) -> &'static [&'static str] {
    match if pool.hashes_source_ip() { Algorithm::SourceIp } else { pool.algorithm } {
        Algorithm::RoundRobin => &["balance roundrobin"],
        Algorithm::LeastConnections => &["balance leastconn"],
        Algorithm::SourceIp => &["balance source", "hash-type consistent"],
        Algorithm::SourceIpPort => &[
            "tcp-request content set-var(txn.port) src_port",
            "balance hash src,concat(:,txn.port)",
            "hash-type consistent",
        ],
    }
}

/// A server's place on the hash ring follows from its number, so that must not depend on the other members.
fn number(member: &Member, taken: &mut BTreeSet<u128>) -> u128 {
    let first = member.id.uuid().as_u128() % SERVER_NUMBERS + 1;
    (first..).find(|&number| taken.insert(number)).unwrap_or(first)
}

pub fn checking(lines: &mut Lines, proxy: &Proxy, network: &ApplianceNetwork, monitor: &HealthMonitor) {
    let seconds = |seconds: u32| milliseconds(u64::from(seconds.max(1)) * 1000);
    lines.section(format_args!("backend {}", monitor.pool));
    lines.add("load-server-state-from-file global");
    for phase in ["connect", "check", "server"] {
        lines.add(format_args!("timeout {phase} {}", seconds(monitor.timeout)));
    }
    let (rise, fall) = (monitor.max_retries.max(1), monitor.max_retries_down.max(1));
    lines.add(format_args!("default-server check inter {} rise {rise} fall {fall}", seconds(monitor.delay)));
    match monitor.check {
        HealthCheck::Http | HealthCheck::Https => http_check(lines, monitor, proxy.address),
        HealthCheck::TlsHello => lines.add("option ssl-hello-chk"),
        HealthCheck::Tcp | HealthCheck::UdpConnect => {}
    }
    let is_tls = monitor.check == HealthCheck::Https;
    let server_name = monitor.domain_name.as_deref().and_then(Escaped::url).filter(|_| is_tls);
    let sends_proxy =
        proxy.pools.iter().any(|it| it.id == monitor.pool && it.protocol == BalancedProtocol::Proxy);
    for member in members_of(proxy, monitor.pool) {
        let target = member.checked_at();
        let is_elsewhere = target != SocketAddr::new(member.address, member.port);
        let words = [
            source(network, target.ip()),
            is_elsewhere.then(|| format!("addr {} port {}", host(target.ip()), target.port())),
            (sends_proxy && !is_elsewhere).then(|| "check-send-proxy".to_owned()),
            is_tls.then(|| "check-ssl verify none".to_owned()),
            server_name.as_ref().map(|name| format!("check-sni {name}")),
        ];
        server(lines, member, words);
    }
}

fn http_check(lines: &mut Lines, monitor: &HealthMonitor, own_address: IpAddr) {
    let or = |word: Option<Escaped>, default: &str| word.map_or(default.to_owned(), |word| word.to_string());
    let method = or(monitor.http_method.as_deref().and_then(Escaped::token), "GET");
    let path = or(monitor.url_path.as_deref().and_then(Escaped::url), "/");
    let is_1_1 = monitor.is_http_1_1 == Some(true);
    // HTTP/1.1 demands a host.
    let domain = monitor.domain_name.as_deref().and_then(Escaped::url);
    let domain = domain.or_else(|| Escaped::url(&host(own_address)).filter(|_| is_1_1));
    let header = domain.map(|domain| format!(" hdr Host {}", domain.in_log_format())).unwrap_or_default();
    let codes = monitor.expected_codes.as_deref().and_then(status_codes);
    lines.add("option httpchk");
    lines.add(format_args!(
        "http-check send meth {method} uri {path} ver HTTP/1.{}{header}",
        u8::from(is_1_1)
    ));
    lines.add(format_args!("http-check expect status {}", codes.as_deref().unwrap_or("200")));
}

/// Written anew from the numbers in it.
fn status_codes(text: &str) -> Option<String> {
    let range = |part: &str| {
        let (low, high) = part.split_once('-').unwrap_or((part, part));
        let (low, high): (u16, u16) = (low.trim().parse().ok()?, high.trim().parse().ok()?);
        (low <= high).then(|| format!("{low}-{high}"))
    };
    Some(text.split(',').map(range).collect::<Option<Vec<_>>>()?.join(","))
}

fn source(network: &ApplianceNetwork, target: IpAddr) -> Option<String> {
    source_address(network, target).map(|address| format!("source {}", host(address)))
}

fn server(lines: &mut Lines, member: &Member, words: impl IntoIterator<Item = Option<String>>) {
    let words = Vec::from_iter(words.into_iter().flatten()).join(" ");
    lines.add(format_args!("server {} {} {words}", member.id, SocketAddr::new(member.address, member.port)));
}
