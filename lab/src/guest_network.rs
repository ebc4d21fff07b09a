//! How a guest gets its addresses, routes and resolvers.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::Signal;

use crate::api::{Ipv6Mode, Subnet};
use crate::daemon::Daemon;
use crate::guest::{Guest, Interface};
use crate::{Lab, StopMode, tool};

const INTERFACE: &str = "interface.json";

/// A guest's last DHCPv4 lease, under udhcpc's names (`ip`, `router`, `dns`, `mtu`…), with `event`
/// (`bound` or `renew`) and `count`, the number of leases so far.
pub type Lease = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Static,
    Dhcp4,
    Slaac,
    /// The address by SLAAC, and the rest by DHCPv6.
    StatelessDhcp6,
    Dhcp6,
}

impl Source {
    fn of(subnet: &Subnet) -> Self {
        match subnet.ipv6_address_mode.or(subnet.ipv6_ra_mode) {
            _ if !subnet.enable_dhcp => Self::Static,
            None if subnet.cidr.addr().is_ipv4() => Self::Dhcp4,
            None => Self::Static,
            Some(Ipv6Mode::Slaac) => Self::Slaac,
            Some(Ipv6Mode::Stateless) => Self::StatelessDhcp6,
            Some(Ipv6Mode::Stateful) => Self::Dhcp6,
        }
    }
}

impl Lab {
    pub fn lease(&self, guest: &str) -> Result<Lease> {
        self.guest(guest)?.lease().with_context(|| format!("{guest} has no DHCP lease"))
    }

    /// Makes a guest renew its DHCPv4 lease now, and returns the new one.
    pub fn renew(&self, name: &str) -> Result<Lease> {
        let guest = self.guest(name)?;
        ensure!(guest.dhcp4().is_running(), "{name} runs no DHCP client");
        let before = guest.lease();
        guest.dhcp4().signal(Signal::SIGUSR1);
        self.wait(&[guest.dhcp4()], || {
            Ok((guest.lease() == before).then(|| format!("{name} has no new lease")))
        })?;
        self.lease(name)
    }

    /// Makes a guest forget its addresses, routes and leases, and returns when it has them again.
    pub fn reboot(&self, name: &str) -> Result<()> {
        let guest = self.guest(name)?;
        let interface = serde_json::from_slice(&fs::read(guest.dir.join(INTERFACE))?)?;
        guest.daemons().iter().try_for_each(|daemon| daemon.end(StopMode::Kill))?;
        guest.namespace().ip(["link set eth0 down".into(), "address flush dev eth0".into()])?;
        guest.namespace().set(&[("ipv6/conf/eth0/accept_dad", "0")])?;
        let learnt = ["lease4", "lease6", "dhclient6.leases", "resolvers-4", "resolvers-6"];
        for path in learnt.map(|name| guest.dir.join(name)).iter().filter(|path| path.exists()) {
            fs::remove_file(path)?;
        }
        guest.configure(&interface)
    }
}

impl Guest<'_> {
    pub fn daemons(&self) -> Vec<Daemon> {
        vec![self.dhcp4(), self.dhcp6()]
    }

    fn dhcp4(&self) -> Daemon {
        Daemon::new(&self.dir, "dhcp4")
    }

    fn dhcp6(&self) -> Daemon {
        Daemon::new(&self.dir, "dhcp6")
    }

    fn lease(&self) -> Option<Lease> {
        let text = fs::read(self.dir.join("lease4")).ok()?;
        let text = String::from_utf8_lossy(&text);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Some(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// Brings `eth0` up. If the port is enabled, returns when it has all its addresses.
    pub fn configure(&self, interface: &Interface) -> Result<()> {
        fs::write(self.dir.join(INTERFACE), serde_json::to_vec_pretty(interface)?)?;
        let Interface { addresses, mtu, is_enabled } = interface;
        let from = |source| addresses.iter().filter(move |(_, subnet)| Source::of(subnet) == source);
        let uses = |source| from(source).next().is_some();
        let namespace = self.namespace();

        let resolvers: String = from(Source::Static)
            .flat_map(|(_, subnet)| &subnet.dns_nameservers)
            .map(|server| format!("nameserver {server}\n"))
            .collect();
        fs::write(self.dir.join("resolvers-static"), &resolvers)?;
        fs::write(self.dir.join("resolv.conf"), &resolvers)?;
        let mut lines = vec![match uses(Source::Dhcp4) {
            true => "link set eth0 up".into(),
            false => format!("link set eth0 up mtu {mtu}"),
        }];
        lines.extend(
            from(Source::Static).flat_map(|(address, subnet)| static_configuration(*address, subnet)),
        );
        namespace.ip(lines)?;

        let mut clients = Vec::new();
        if uses(Source::Dhcp4) {
            clients.push(self.start_dhcp4()?);
        }
        if uses(Source::Dhcp6) || uses(Source::StatelessDhcp6) {
            self.start_dhcp6(uses(Source::Dhcp6))?;
        }
        if *is_enabled {
            let mut expected = from(Source::Slaac).chain(from(Source::StatelessDhcp6)).collect::<Vec<_>>();
            // A lease brings one address, whichever it is. The guest's owner would add the others.
            let leased = [Source::Dhcp4, Source::Dhcp6].into_iter().filter(|&source| uses(source));
            expected.extend(leased.clone().filter(|&source| from(source).count() == 1).flat_map(from));
            let waited = self.lab.wait(&clients, || {
                let held = self.held_addresses()?;
                Ok(if uses(Source::Dhcp4) && self.lease().is_none() {
                    Some(format!("{} has no DHCP lease", self.name))
                } else if uses(Source::Dhcp6) && !self.dir.join("lease6").exists() {
                    Some(format!("{} has no DHCPv6 lease", self.name))
                } else {
                    let missing = expected.iter().find(|(address, _)| !held.contains(address));
                    missing.map(|(address, _)| format!("{} does not have {address}", self.name))
                })
            });
            waited.map_err(|error| {
                let started = self.daemons().into_iter().filter(Daemon::has_started);
                anyhow!(
                    "{error:#}{}",
                    started.map(|client| format!("\n{}", client.log_tail())).collect::<String>()
                )
            })?;
            let held = self.held_addresses()?;
            let others = leased.flat_map(from).filter(|(address, _)| !held.contains(address));
            namespace
                .ip(others.map(|(address, subnet)| add_address(*address, subnet)).collect::<Vec<_>>())?;
        }
        // Only the first addresses are spared duplicate detection.
        namespace.set(&[("ipv6/conf/eth0/accept_dad", "1")])
    }

    fn held_addresses(&self) -> Result<Vec<IpAddr>> {
        let interfaces = self.namespace().enter(|| {
            let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| interface.address);
            let ips = addresses.filter_map(|address| {
                let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
                v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
            });
            anyhow::Ok(ips.collect())
        });
        interfaces?
    }

    fn start_dhcp4(&self) -> Result<Daemon> {
        tool::require(&[("busybox", "busybox-static")])?;
        let hook = self.install_hook("dhcp4-hook", include_str!("dhcp4-hook.sh"))?;
        let mut command = self.namespace().command("env");
        // With no other variables, what the hook finds in its environment is the lease.
        command.args(["-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "busybox", "udhcpc", "-f", "-i", "eth0"]);
        command.args(["-T", "1", "-A", "1", "-s"]).arg(hook);
        for option in ["mtu", "staticroutes", "search", "tftp", "bootfile"] {
            command.args(["-O", option]);
        }
        self.dhcp4().start(&command)?;
        Ok(self.dhcp4())
    }

    fn start_dhcp6(&self, stateful: bool) -> Result<()> {
        tool::require(&[("dhclient", "isc-dhcp-client")])?;
        let hook = self.install_hook("dhcp6-hook", include_str!("dhcp6-hook.sh"))?;
        // The client gives up if the interface has no link-local address yet.
        self.lab.wait(&[], || {
            let is_link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
            let ready = self.held_addresses()?.iter().any(is_link_local);
            Ok((!ready).then(|| format!("{} has no link-local address", self.name)))
        })?;
        let mut command = self.namespace().command("dhclient");
        command.args(["-6", if stateful { "-N" } else { "-S" }, "-d", "--no-pid", "-cf", "/dev/null"]);
        command.arg("-lf").arg(self.dir.join("dhclient6.leases")).arg("-sf").arg(hook).arg("eth0");
        self.dhcp6().start(&command)
    }

    fn install_hook(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.dir.join(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        Ok(path)
    }
}

fn add_address(address: IpAddr, subnet: &Subnet) -> String {
    format!("address replace {address}/{} dev eth0", subnet.cidr.prefix_len())
}

/// The `ip` commands for what DHCP would have said.
fn static_configuration(address: IpAddr, subnet: &Subnet) -> Vec<String> {
    let everywhere = if address.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
    let default = subnet.gateway_ip.map(|gateway| (everywhere.to_string(), gateway));
    let listed = subnet.host_routes.iter().map(|route| (route.destination.to_string(), route.nexthop));
    let routes = default.into_iter().chain(listed).filter(|&(_, nexthop)| nexthop != address);
    let routes = routes.map(|(destination, nexthop)| match nexthop.is_unspecified() {
        true => format!("route replace {destination} dev eth0"),
        false => format!("route replace {destination} via {nexthop} dev eth0 onlink"),
    });
    std::iter::once(add_address(address, subnet)).chain(routes).collect()
}
