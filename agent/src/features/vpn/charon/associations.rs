//! The security associations that charon has, and what follows from them.

use std::net::IpAddr;

use super::connection::{Connection, TunnelConfig};
use super::message::Message;

/// The events of `list-sas`.
pub struct Associations(pub Vec<Message>);

impl Associations {
    pub fn is_established(&self, member: &TunnelConfig) -> bool {
        let is_own = |child: &Message| member.child_names().any(|name| name == child.value("name"));
        // The successor of a child that is being renewed is installed before that one goes.
        self.children()
            .any(|child| is_own(child) && ["INSTALLED", "REKEYING"].contains(&child.value("state")))
    }

    /// The children to initiate. There are none while charon is at it, for it would queue each request.
    pub fn missing<'a>(&self, connection: &'a Connection) -> Vec<&'a str> {
        if self.is_busy_with(connection.peer) {
            return Vec::new();
        }
        // One that has been renewed may linger until it expires.
        let present = || self.children().filter(|it| !["REKEYED", "DELETED"].contains(&it.value("state")));
        let names =
            connection.members.iter().filter(|member| member.initiates()).flat_map(TunnelConfig::child_names);
        names.filter(|&name| present().all(|child| child.value("name") != name)).collect()
    }

    /// The requests that end what belongs to none of these connections.
    pub fn terminate_requests(&self, wanted: &[&Connection]) -> Vec<Message> {
        let mut requests = Vec::new();
        for (name, ike) in self.ikes() {
            if let Some(connection) = wanted.iter().find(|connection| connection.name == name) {
                let is_stale = |child: &&Message| connection.children().all(|it| it != child.value("name"));
                let stale = children(ike).filter(is_stale).filter(|it| it.value("state") == "INSTALLED");
                requests.extend(stale.map(|child| end("child-id", child)));
            } else if ike.value("initiator") == "yes" || ike.value("state") != "CONNECTING" {
                // An association that a peer is initiating has no connection's name yet.
                requests.push(end("ike-id", ike).with("force", "yes"));
            }
        }
        requests
    }

    /// The request that aborts our initiation, unless that only rekeys a tunnel that works.
    pub fn abort_request(&self, connection: &Connection) -> Option<Message> {
        let (_, call) = self.ikes().find(|(name, ike)| *name == connection.name && is_initiating(ike))?;
        let works = connection.members.iter().any(|member| self.is_established(member));
        (!works).then(|| end("ike-id", call).with("force", "yes"))
    }

    fn is_busy_with(&self, peer: IpAddr) -> bool {
        self.ikes().filter(|(_, ike)| ike.value("remote-host").parse() == Ok(peer)).any(|(_, ike)| {
            is_initiating(ike) || !ike.list("tasks-active").is_empty() || !ike.list("tasks-queued").is_empty()
        })
    }

    fn ikes(&self) -> impl Iterator<Item = (&str, &Message)> {
        self.0.iter().flat_map(Message::sections)
    }

    fn children(&self) -> impl Iterator<Item = &Message> {
        self.ikes().flat_map(|(_, ike)| children(ike))
    }
}

fn is_initiating(ike: &Message) -> bool {
    ike.value("initiator") == "yes" && ike.value("state") == "CONNECTING"
}

/// It does not wait for the peer.
fn end(kind: &str, association: &Message) -> Message {
    Message::new().with(kind, association.value("uniqueid")).with("timeout", -1)
}

fn children(ike: &Message) -> impl Iterator<Item = &Message> {
    ike.sections_in("child-sas").map(|(_, child)| child)
}
