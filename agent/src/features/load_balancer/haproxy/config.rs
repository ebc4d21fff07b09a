//! Renders a plan as HAProxy's configuration. Members' health has no part in it, and so causes no reload.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use deuteron_protocol::appliance::ApplianceNetwork;
use deuteron_protocol::features::load_balancer::Proxy;
use deuteron_topology::features::load_balancer::{BalancedProtocol, ForwardedHeader, Listener};

use super::backends::{self, Backend, members_of, monitors};
use super::text::{Lines, milliseconds};
use super::{JAIL, STATE_FILE, policies};
use crate::appliances::digest;

#[derive(Clone)]
pub struct Config {
    pub text: Arc<str>,
    pub digest: String,
}

/// Whom the workers run as.
#[derive(Clone, Copy)]
pub struct Account {
    pub user: u32,
    pub group: u32,
}

/// `None` if there is nothing to serve or to check.
pub fn render(
    proxy: &Proxy,
    network: &ApplianceNetwork,
    account: Account,
    is_finishing: bool,
) -> Option<Config> {
    let listeners = Vec::from_iter(proxy.listeners.iter().filter(|it| it.protocol != BalancedProtocol::Udp));
    if listeners.is_empty() && monitors(proxy).all(|it| members_of(proxy, it.pool).next().is_none()) {
        return None;
    }
    let (mut lines, mut used) = (Lines::default(), BTreeMap::new());
    global(&mut lines, account);
    for listener in listeners {
        frontend(&mut lines, proxy, listener, |pool| {
            let backend = Backend::of(proxy, listener, pool?)?;
            let name = backend.name();
            used.insert(name.clone(), backend);
            Some(name)
        });
        // Clients that keep a connection alive are asked to open their next, which the new instance gets.
        if is_finishing && listener.is_proxied() {
            lines.add("option httpclose");
        }
    }
    for monitor in monitors(proxy) {
        backends::checking(&mut lines, proxy, network, monitor);
    }
    for backend in used.values() {
        backend.render(&mut lines, proxy, network);
    }
    if used.values().any(Backend::has_table) {
        // An old worker hands its tables to the new one this way.
        lines.section("peers workers");
        lines.add("peer local 127.0.0.1:1024");
    }
    let digest = digest(lines.0.as_bytes());
    Some(Config { text: format!("global\n  description {digest}\n{}", lines.0).into(), digest })
}

fn global(lines: &mut Lines, Account { user, group }: Account) {
    lines.add(format_args!("uid {user}"));
    lines.add(format_args!("gid {group}"));
    lines.add(format_args!("chroot /run/{JAIL}"));
    lines.add("nbthread 1");
    lines.add(format_args!("maxconn {}", Proxy::MAX_CONNECTIONS));
    lines.add("no strict-limits");
    lines.add("localpeer local");
    // Spares loading every authority's certificate for a client that is never used.
    lines.add("httpclient.ssl.verify none");
    // HAProxy wants to listen somewhere, even if it only checks.
    lines.add("stats socket /run/haproxy.stats mode 600 level user");
    lines.add(format_args!("server-state-file /run/{STATE_FILE}"));
}

fn frontend(lines: &mut Lines, proxy: &Proxy, listener: &Listener, mut backend: impl policies::Backends) {
    let proxying = &listener.proxying;
    lines.section(format_args!("frontend {}", listener.id));
    lines.add(format_args!("mode {}", backends::mode(listener.is_proxied())));
    lines.add(format_args!("bind {}", SocketAddr::new(proxy.address, listener.port)));
    lines.add("option contstats");
    lines.add(format_args!("timeout client {}", milliseconds(proxying.timeout_client_data.into())));
    match proxying.connection_limit {
        ..0 => {}
        // HAProxy would take zero for no limit.
        0 => lines.add("tcp-request connection reject"),
        limit => lines.add(format_args!("maxconn {limit}")),
    }
    if let Some(allowed) = &listener.allowed_cidrs {
        lines.add("acl allowed always_false");
        for prefix in allowed.iter().filter(|prefix| prefix.addr().is_ipv4() == proxy.address.is_ipv4()) {
            lines.add(format_args!("acl allowed src {}", prefix.trunc()));
        }
        lines.add("tcp-request connection reject unless allowed");
    }
    if listener.is_proxied() {
        // An old worker would otherwise close idle connections, perhaps just as a request arrives.
        lines.add("option idle-close-on-response");
        let uses = policies::render(lines, proxy, listener, &mut backend);
        for (header, _) in proxying.insert_headers.iter().filter(|(_, is_on)| **is_on) {
            lines.add(match header {
                ForwardedHeader::For => "option forwardfor",
                ForwardedHeader::Port => "http-request set-header X-Forwarded-Port %[dst_port]",
                ForwardedHeader::Proto => "http-request set-header X-Forwarded-Proto http",
            });
        }
        uses.iter().for_each(|line| lines.add(line));
    }
    if let Some(name) = backend(listener.default_pool) {
        lines.add(format_args!("default_backend {name}"));
    }
}
