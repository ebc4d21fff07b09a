//! The security associations that charon has, and what follows from them.

use std::net::IpAddr;

use super::connection::Connection;
use super::message::Message;

/// The events of `list-sas`.
pub struct Associations(pub Vec<Message>);

impl Associations {
    /// By the children's names, since connections to one peer may share an IKE association.
    pub fn carries(&self, connection: &Connection) -> bool {
        let is_own = |child: &Message| connection.children.iter().any(|it| it.name == child.value("name"));
        // The successor of a child that is being renewed is installed before that one goes.
        self.children()
            .any(|child| is_own(child) && ["INSTALLED", "REKEYING"].contains(&child.value("state")))
    }

    /// The children to initiate. There are none while charon is at it, for it would queue each request.
    pub fn missing<'a>(&self, connection: &'a Connection) -> Vec<&'a str> {
        if !connection.initiates() || self.is_busy_with(connection.tunnel.peer.address) {
            return Vec::new();
        }
        let names = connection.children.iter().map(|child| child.name.as_str());
        names.filter(|&name| self.children().all(|child| child.value("name") != name)).collect()
    }

    /// The requests that end what belongs to none of these connections.
    pub fn terminations(&self, wanted: &[Connection]) -> Vec<Message> {
        let is_wanted = |name: &str| wanted.iter().any(|connection| name.starts_with(&connection.name));
        let mut requests = Vec::new();
        for (name, ike) in self.ikes() {
            if is_wanted(name) {
                let stale = children(ike)
                    .filter(|it| !is_wanted(it.value("name")) && it.value("state") == "INSTALLED");
                requests.extend(stale.map(|child| end("child-id", child)));
            } else if ike.value("initiator") == "yes" || ike.value("state") != "CONNECTING" {
                // A peer that is calling has no connection's name yet.
                requests.push(end("ike-id", ike).with("force", "yes"));
            }
        }
        requests
    }

    /// The request that ends our call to the peer, unless that only renews a tunnel that works.
    pub fn abandonment(&self, connection: &Connection) -> Option<Message> {
        let (_, call) = self.ikes().find(|(name, ike)| *name == connection.name && is_calling(ike))?;
        (!self.carries(connection)).then(|| end("ike-id", call).with("force", "yes"))
    }

    fn is_busy_with(&self, peer: IpAddr) -> bool {
        self.ikes().filter(|(_, ike)| ike.value("remote-host").parse() == Ok(peer)).any(|(_, ike)| {
            is_calling(ike) || !ike.list("tasks-active").is_empty() || !ike.list("tasks-queued").is_empty()
        })
    }

    fn ikes(&self) -> impl Iterator<Item = (&str, &Message)> {
        self.0.iter().flat_map(Message::sections)
    }

    fn children(&self) -> impl Iterator<Item = &Message> {
        self.ikes().flat_map(|(_, ike)| children(ike))
    }
}

fn is_calling(ike: &Message) -> bool {
    ike.value("initiator") == "yes" && ike.value("state") == "CONNECTING"
}

/// It does not wait for the peer.
fn end(kind: &str, association: &Message) -> Message {
    Message::new().with(kind, association.value("uniqueid")).with("timeout", -1)
}

fn children(ike: &Message) -> impl Iterator<Item = &Message> {
    let lists = ike.sections().filter(|(name, _)| *name == "child-sas");
    lists.flat_map(|(_, list)| list.sections()).map(|(_, child)| child)
}
