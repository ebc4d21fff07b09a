//! What the viewer may know, and how records are named to them.

use std::net::IpAddr;

use deuteron_topology::{FloatingIp, Id, Label, Model, Network, Port, Record, RecordRef};

use super::Mention;
use super::scene::Scene;

type CanRead = Box<dyn Fn(&Model, RecordRef) -> bool + Send>;

pub enum Sight {
    Operator,
    /// Learns nothing of hosts, flows or other projects.
    Tenant {
        project: String,
        can_read: CanRead,
    },
}

impl Sight {
    pub fn is_operator(&self) -> bool {
        matches!(self, Self::Operator)
    }
}

impl Scene {
    pub fn sees(&self, record: impl Into<RecordRef>) -> bool {
        match &self.sight {
            Sight::Operator => true,
            Sight::Tenant { can_read, .. } => can_read(&self.model, record.into()),
        }
    }

    pub fn owns<T: Record>(&self, record: &T) -> bool {
        match &self.sight {
            Sight::Operator => true,
            Sight::Tenant { project, .. } => {
                record.meta().is_some_and(|meta| meta.project_id == *project) && self.sees(record.id())
            }
        }
    }

    /// Whether the viewer may learn what the port does with a packet.
    pub fn knows(&self, port: &Port) -> bool {
        if let Some(knows) = self.knows_service(port) {
            return knows;
        }
        if let Some(floating) = self.floating_of(port) {
            let target = floating.target.and_then(|target| self.model.get(target.port));
            return self.sees(floating.id) && target.is_none_or(|port| self.owns(port));
        }
        self.router_of(port).map_or_else(|| self.owns(port), |router| self.sees(router.id))
    }

    /// Whether the trace must stop short of this next hop. On another project's network an address that
    /// nobody has is a stranger's too, so that the two cannot be told apart.
    pub fn is_stranger(&self, network: &Network, address: IpAddr) -> bool {
        if self.sight.is_operator() {
            return false;
        }
        let answerer = self.answerer(network, address).map(|(port, _)| port);
        match self.holder(network.id, address).filter(|port| self.knows(port)) {
            Some(_) => answerer.is_some_and(|port| !self.knows(port)),
            None => match answerer.or(self.holder(network.id, address)) {
                Some(port) => !self.knows(port),
                None => {
                    let is_guests = self.learned_mac(network.id, address).filter(|_| address.is_ipv6());
                    let is_guests = is_guests.and_then(|mac| self.with_mac(network.id, mac)).is_some();
                    !(self.owns(network)
                        || network.external && !is_guests && self.is_way_out(network.id, address))
                }
            },
        }
    }

    /// Such as `security group web`.
    pub fn name(&self, record: impl Into<RecordRef>) -> String {
        let record = record.into();
        if let Some(name) = self.service_name(record) {
            return name;
        }
        let kind = match record.kind.name {
            "floatingip" => "floating IP".into(),
            "loadbalancer" => "load balancer".into(),
            "qos_policy" => "QoS policy".into(),
            "ipsec_site_connection" => "VPN connection".into(),
            other => other.replace('_', " "),
        };
        let Some(stored) = self.model.stored(record).filter(|_| self.sees(record)) else {
            return format!("another project's {kind}");
        };
        let label = Label::of(stored);
        match stored.downcast::<FloatingIp>() {
            Some(floating) => format!("{kind} {}", floating.address),
            None if label.name.is_empty() => format!("{kind} {:.8}", label.id.to_string()),
            None => label.to_string().replacen(&label.kind, &kind, 1),
        }
    }

    /// The router, floating IP or load balancer that the port stands for, or else the port.
    pub fn party(&self, port: &Port) -> RecordRef {
        let floating = self.floating_of(port).map(|floating| floating.id.into());
        let balancer = self.balancer_of(port).map(|balancer| balancer.id.into());
        floating
            .or(balancer)
            .or(self.router_of(port).map(|router| router.id.into()))
            .unwrap_or(port.id.into())
    }

    pub fn mention(&self, record: RecordRef) -> Option<Mention> {
        let Label { kind, name, id, .. } =
            Label::of(self.model.stored(record).filter(|_| self.sees(record))?);
        Some(Mention { kind, id: Id::new(id), name })
    }

    /// The record as one word of an `openstack` command: its name if that is safe and its alone, or its id.
    pub fn word<T: Record>(&self, record: &T) -> String {
        let name_of = |record: &T| record.meta().map(|meta| meta.name.clone()).unwrap_or_default();
        let name = name_of(record);
        let is_namesake = |other: &T| {
            other.meta().is_some_and(|meta| meta.name == name)
                && other.id() != record.id()
                && self.sees(other.id())
        };
        let word = shell_word(&name).filter(|_| !self.model.all().any(is_namesake));
        word.unwrap_or_else(|| record.id().to_string())
    }

    /// The option that makes an operator's new record the project's. Without Keystone there is none to name.
    pub fn on_behalf(&self, project: &str) -> String {
        let is_keystones = project.len() == 32 && project.chars().all(|digit| digit.is_ascii_hexdigit());
        if self.sight.is_operator() && is_keystones { format!(" --project {project}") } else { String::new() }
    }
}

/// `None` for a name that could pass for an option or an id, or that not every shell quotes alike.
fn shell_word(name: &str) -> Option<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    let is_quotable = |letter: char| (' '..='~').contains(&letter) && !"'\\!".contains(letter);
    if name.is_empty() || name.starts_with(['-', '@']) || name.parse::<Id<()>>().is_ok() {
        None
    } else if name.chars().all(is_plain) {
        Some(name.into())
    } else {
        name.chars().all(is_quotable).then(|| format!("'{name}'"))
    }
}

#[cfg(test)]
mod tests {
    use super::shell_word;

    #[test]
    fn a_name_is_one_harmless_word_or_is_not_used() {
        assert_eq!(shell_word("web-1.a").unwrap(), "web-1.a");
        assert_eq!(shell_word("a b; $(c) `d`").unwrap(), "'a b; $(c) `d`'");
        for name in ["", "--all", "it's", "a\\", "a\nb", "\x1b[2J", "\u{202e}", &"0".repeat(32)] {
            assert_eq!(shell_word(name), None, "{name:?}");
        }
    }
}
