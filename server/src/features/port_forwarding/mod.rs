//! Port forwardings of floating IPs.

#[cfg(test)]
mod cost;

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use deuteron_topology::features::load_balancer::LoadBalancer;
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{FloatingIp, Id, IpProtocol, Meta, Port, PortRange, Router};
use serde_json::{Value as Json, json};

use crate::ApiError;
use crate::config::Config;
use crate::feature::{Feature, RouterDependency, ServicePlugin};
use crate::plugins::Quotas;
use crate::plugins::l3::{floating_ip, interface};
use crate::policy::Defaults;
use crate::resource::{
    self, Field, Index, Input, Names, Ranges, Registry, Result, Scalar, Transaction, Value, fields, parse,
};

type Attribute = resource::Attribute<PortForwarding>;

/// Each port of a range that is translated to other port numbers needs a flow on the gateways.
const MAX_SHIFTED_PORTS: usize = 256;

/// The two attributes that can give one side's ports.
struct Side {
    port: Field<Option<u16>>,
    range: Field<Option<PortRange>>,
}

const fn side(port: &'static str, range: &'static str) -> Side {
    Side {
        port: Field::new(port, |json| parse::nullable(json, parse::port)),
        range: Field::new(range, |json| parse::nullable(json, parse::port_range)),
    }
}

const EXTERNAL: Side = side("external_port", "external_port_range");
const INTERNAL: Side = side("internal_port", "internal_port_range");

pub(super) struct PortForwardings;

impl Feature for PortForwardings {
    fn service_plugin(&self) -> ServicePlugin {
        ServicePlugin {
            name: "port_forwarding",
            classes: &["neutron.services.portforwarding.pf_plugin.PortForwardingPlugin"],
            router: RouterDependency::Implied,
        }
    }

    fn register(&self, registry: &mut Registry, quotas: &mut Quotas, _: &Config) {
        register(registry, quotas);
    }

    fn quota_defaults(&self) -> &'static [(&'static str, i32)] {
        &[("port_forwarding", 100)]
    }

    fn policy_defaults(&self) -> Defaults {
        Defaults {
            deprecated: &[(
                "rule:admin_or_ext_parent_owner",
                "get_floatingip_port_forwarding create_floatingip_port_forwarding
                 update_floatingip_port_forwarding delete_floatingip_port_forwarding",
            )],
            ignored_rules: &["get_floatingip_port_forwardings"],
            ..Defaults::new("")
        }
    }

    fn openapi_supplement(&self) -> Option<&'static str> {
        Some(include_str!("openapi.yaml"))
    }

    #[cfg(test)]
    fn cost_cases(&self) -> crate::cost::Cases {
        cost::cases()
    }
}

fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .extension("floating-ip-port-forwarding", "Floating IP Port Forwarding", "A floating IP's ports can lead to several guests.")
        .extension("floating-ip-port-forwarding-description", "Floating IP Port Forwarding new attribute description", "A port forwarding has a description.")
        .extension("floating-ip-port-forwarding-port-ranges", "Floating IP Port Forwarding support port ranges", "A port forwarding can cover a range of ports.")
        .extension("expose-port-forwarding-in-fip", "Expose Floating IP port forwardings", "A floating IP shows its port forwardings.")
        .extension("floating-ip-port-forwarding-detail", "Floating IP port forwarding detail", "It shows their ids and ports too.")
        .declare(Names {
            path: "floatingips/*/port_forwardings",
            singular: "port_forwarding",
            plural: "port_forwardings",
            not_found: "PortForwardingNotFound",
        })
        .policy_name("floatingip_port_forwarding")
        .with_defaults(blank)
        .below("floatingip_id", |it| it.floating, |it, floating| it.floating = floating)
        .with_project()
        .with_description()
        .attributes(fields! { PortForwarding:
            "protocol" => protocol: Text = parse_protocol;
            "internal_port_id" => port: Id = parse::id, required;
            "internal_ip_address" => address: Address = |json| parse::from_text(json, "an IPv4 address"), required;
        })
        .attributes(EXTERNAL.attributes(|it| it.external))
        .attributes(INTERNAL.attributes(|it| it.internal))
        .before_create(apply)
        .before_update(|tx, _, forwarding, input| apply(tx, forwarding, input))
        .deleted(|tx, gone| {
            if tx.model().referrers::<PortForwarding>(gone.floating).next().is_none() {
                tx.change(gone.floating, |ip| ip.attached.set::<Router>(None))?;
            }
            tx.touch(gone.floating)
        });
    quotas.count::<PortForwarding>(registry, "port_forwarding");
    registry
        .extend::<FloatingIp>()
        .attributes([resource::Attribute::derived("port_forwardings", |ip: &FloatingIp, model| {
            Value::list(model.referrers(ip.id).map(summary))
        })])
        .imported_as(|ip| {
            // Their router is known only once they have been imported.
            if ip.remove("port_forwardings").is_some_and(|all| !resource::is_blank(&all)) {
                ip.remove("status");
            }
        })
        .created(check_no_forwardings)
        .updated(|tx, old, new| if old.target == new.target { Ok(()) } else { check_no_forwardings(tx, new) })
        .before_delete(|tx, ip| tx.require_no::<PortForwarding>(ip.id, "FipInUseByPortForwarding"));
    registry
        .extend::<Port>()
        .updated(keep_reachable)
        .updated(|tx, _, port| {
            let is_invalid = port.role().is_distributed() || port.attached.get::<LoadBalancer>().is_some();
            if is_invalid { tx.require_no::<PortForwarding>(port.id, "PortInUse") } else { Ok(()) }
        })
        .before_delete(|tx, port| tx.delete_referrers::<PortForwarding>(port.id));
}

fn blank(tx: &Transaction, meta: Meta) -> Result<PortForwarding> {
    Ok(PortForwarding {
        id: Id::random(),
        meta,
        key: tx.free_key::<PortForwarding>()?,
        floating: Id::NIL,
        protocol: IpProtocol::Tcp,
        external: PortRange::one(0),
        port: Id::NIL,
        address: Ipv4Addr::UNSPECIFIED,
        internal: PortRange::one(0),
    })
}

fn parse_protocol(json: &Json) -> Result<IpProtocol> {
    let protocol = parse::choice_in_any_case(json).ok().filter(|&protocol| protocol != IpProtocol::Icmp);
    protocol.ok_or_else(|| ApiError::malformed(format_args!("expected tcp or udp, but got {json}.")))
}

fn as_range(ports: PortRange) -> String {
    format!("{}:{}", ports.first, ports.last)
}

impl Side {
    fn attributes(self, ports: fn(&PortForwarding) -> PortRange) -> [Attribute; 2] {
        [
            Attribute::input(self.port)
                .shown(move |it, _| ports(it).single().into())
                .searchable(Scalar::Number),
            Attribute::input(self.range)
                .shown(move |it, _| as_range(ports(it)).into())
                .searchable(Scalar::Text),
        ]
    }

    fn read(self, input: &Input, before: PortRange) -> Result<PortRange> {
        let problem = format!("Give either {} or {}.", self.port.name, self.range.name);
        let port = input.non_null(self.port).copied().map(PortRange::one);
        match (port, input.non_null(self.range).copied()) {
            (Some(port), Some(range)) if port != range => None,
            (port, range) => port.or(range).or(Some(before).filter(|before| before.first != 0)),
        }
        .ok_or_else(|| bad_request(problem))
    }
}

fn summary(it: &PortForwarding) -> Json {
    let mut shown = json!({
        "id": it.id, "protocol": it.protocol, "internal_port_id": it.port, "internal_ip_address": it.address,
    });
    for (side, ports) in [(EXTERNAL, it.external), (INTERNAL, it.internal)] {
        shown[side.port.name] = ports.single().into();
        if ports.single().is_none() {
            shown[side.range.name] = as_range(ports).into();
        }
    }
    shown
}

fn bad_request(message: impl std::fmt::Display) -> ApiError {
    ApiError::bad_request("BadRequest", message)
}

/// The ports that one floating IP forwards, after their protocol.
#[derive(Default)]
struct ExternalPorts(Ranges<(u8, u16), Id<PortForwarding>>);

impl ExternalPorts {
    fn of(it: &PortForwarding) -> RangeInclusive<(u8, u16)> {
        (it.protocol as u8, it.external.first)..=(it.protocol as u8, it.external.last)
    }
}

impl Index for ExternalPorts {
    type Record = PortForwarding;

    fn add(&mut self, it: &PortForwarding) {
        self.0.insert(Self::of(it), it.id);
    }
}

/// Those that lead to one guest's addresses.
#[derive(Default)]
struct InternalPorts(Ranges<(Ipv4Addr, u8, u16), Id<PortForwarding>>);

impl InternalPorts {
    fn of(it: &PortForwarding) -> RangeInclusive<(Ipv4Addr, u8, u16)> {
        (it.address, it.protocol as u8, it.internal.first)..=(it.address, it.protocol as u8, it.internal.last)
    }
}

impl Index for InternalPorts {
    type Record = PortForwarding;

    fn add(&mut self, it: &PortForwarding) {
        self.0.insert(Self::of(it), it.id);
    }
}

fn apply(tx: &mut Transaction, it: &mut PortForwarding, input: &Input) -> Result<()> {
    (it.external, it.internal) = (EXTERNAL.read(input, it.external)?, INTERNAL.read(input, it.internal)?);
    if it.internal.single().is_none() && it.internal.count() != it.external.count() {
        return Err(bad_request("The internal ports must be one, or as many as the external ones."));
    }
    if it.is_shifted() && it.external.count() > MAX_SHIFTED_PORTS {
        return Err(bad_request(format_args!(
            "Ranges that differ can have {MAX_SHIFTED_PORTS} ports at most."
        )));
    }
    let (model, ip) = (tx.model(), tx.get(it.floating)?);
    if ip.target.is_some() {
        let message = format_args!("The floating IP {} belongs to one port as a whole.", ip.address);
        return Err(ApiError::conflict("FloatingIPAlreadyAssociated", message));
    }
    let router = floating_ip::target(tx, ip, tx.find(it.port)?, Some(it.address.into()))?.router;
    if tx.get(it.port)?.attached.get::<LoadBalancer>().is_some() {
        return Err(bad_request(
            "A forwarding cannot lead to a load balancer. Give that a whole floating IP.",
        ));
    }
    let targets = model.referrers::<FloatingIp>(it.port).filter_map(|other| other.target);
    if targets.into_iter().any(|target| target.address == it.address) {
        let message = format_args!("{} has a floating IP of its own. Take that off first.", it.address);
        return Err(ApiError::conflict("FloatingIPPortAlreadyAssociated", message));
    }
    if ip.router() != Some(router) && model.referrers::<PortForwarding>(ip.id).any(|other| other.id != it.id)
    {
        return Err(bad_request("All of a floating IP's port forwardings must lead through one router."));
    }
    let is_other = |&other: &Id<PortForwarding>| other != it.id;
    let outside = tx.indexed(ip.id, |all: &mut ExternalPorts| {
        all.0.overlapping(ExternalPorts::of(it)).copied().find(is_other)
    });
    let inside = tx.indexed(it.port, |all: &mut InternalPorts| {
        all.0.overlapping(InternalPorts::of(it)).copied().find(is_other)
    });
    if let Some(other) = outside.or(inside) {
        return Err(bad_request(format_args!(
            "Its ports overlap with those of the port forwarding {other}."
        )));
    }
    tx.change(it.floating, |ip| ip.attached.set(Some(router)))?;
    tx.touch(it.floating)
}

/// An address cannot have both a floating IP and port forwardings, because its replies can use only one of
/// them.
fn check_no_forwardings(tx: &mut Transaction, ip: &FloatingIp) -> Result<()> {
    let Some(target) = ip.target else { return Ok(()) };
    tx.require_no::<PortForwarding>(ip.id, "FipInUseByPortForwarding")?;
    if tx.model().referrers::<PortForwarding>(target.port).any(|it| it.address == target.address) {
        let message = format_args!("Port forwardings lead to {}. Delete them first.", target.address);
        return Err(ApiError::conflict("PortHasPortForwarding", message));
    }
    Ok(())
}

/// Deletes a port forwarding when its port loses the address, and refuses to remove a router interface that
/// it needs.
fn keep_reachable(tx: &mut Transaction, old: &Port, new: &Port) -> Result<()> {
    let model = tx.model();
    for (router, subnet) in interface::lost_subnets(old, new) {
        let (prefix, ips) = (tx.get(subnet)?.cidr, model.referrers::<FloatingIp>(router));
        let mut all = ips.flat_map(|ip| model.referrers::<PortForwarding>(ip.id));
        if let Some(it) = all.find(|it| prefix.contains(&IpAddr::V4(it.address))) {
            let message =
                format_args!("The port forwarding {} needs the interface on subnet {subnet}.", it.id);
            return Err(ApiError::conflict("RouterInterfaceInUseByFloatingIP", message));
        }
    }
    if old.fixed_ips == new.fixed_ips {
        return Ok(());
    }
    let lost =
        model.referrers::<PortForwarding>(new.id).filter(|it| new.addresses().all(|own| own != it.address));
    Vec::from_iter(lost.map(|it| it.id)).into_iter().try_for_each(|id| tx.delete(id))
}
