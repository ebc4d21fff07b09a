//! A packet's addresses and ports.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use deuteron_ofcontroller::pipeline::matching::{TCP, UDP};
use deuteron_topology::{Family, IpProtocol};
use serde::{Deserialize, Serialize};

/// Echo, timestamp and information in IPv4, and echo in IPv6, each with its answer.
const ICMP_QUERIES: [(u8, u8); 4] = [(8, 0), (13, 14), (15, 16), (128, 129)];

/// What tells one connection from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headers {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub transport: Transport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    /// A SYN, or with `ack` its answer.
    Tcp {
        from: u16,
        to: u16,
        ack: bool,
    },
    Udp {
        from: u16,
        to: u16,
    },
    /// The code is 0.
    Icmp {
        kind: u8,
        id: u16,
    },
    Other {
        protocol: u8,
    },
}

impl Headers {
    pub fn family(self) -> Family {
        self.source.into()
    }

    pub fn protocol(self) -> u8 {
        match self.transport {
            Transport::Tcp { .. } => TCP,
            Transport::Udp { .. } => UDP,
            Transport::Icmp { .. } => self.family().pick(1, 58),
            Transport::Other { protocol } => protocol,
        }
    }

    /// The source and destination port. Switches keep the type and code of ICMP in their place.
    pub fn ports(self) -> (u16, u16) {
        match self.transport {
            Transport::Tcp { from, to, .. } | Transport::Udp { from, to } => (from, to),
            Transport::Icmp { kind, .. } => (kind.into(), 0),
            Transport::Other { .. } => (0, 0),
        }
    }

    /// The protocol and the destination port, for TCP and UDP.
    pub fn service(self) -> Option<(IpProtocol, u16)> {
        match self.transport {
            Transport::Tcp { to, .. } => Some((IpProtocol::Tcp, to)),
            Transport::Udp { to, .. } => Some((IpProtocol::Udp, to)),
            _ => None,
        }
    }

    /// Whether a connection can begin with this.
    pub fn is_opening(self) -> bool {
        match self.transport {
            Transport::Tcp { ack, .. } => !ack,
            Transport::Icmp { kind, .. } => ICMP_QUERIES.iter().any(|&(query, _)| query == kind),
            Transport::Udp { .. } | Transport::Other { .. } => true,
        }
    }

    /// The same connection, the other way.
    pub fn reversed(self) -> Self {
        let transport = match self.transport {
            Transport::Tcp { from, to, ack } => Transport::Tcp { from: to, to: from, ack: !ack },
            Transport::Udp { from, to } => Transport::Udp { from: to, to: from },
            Transport::Icmp { kind, id } => {
                let mut pairs = ICMP_QUERIES.iter().flat_map(|&(one, other)| [(one, other), (other, one)]);
                Transport::Icmp { kind: pairs.find(|pair| pair.0 == kind).map_or(kind, |pair| pair.1), id }
            }
            other @ Transport::Other { .. } => other,
        };
        Self { source: self.destination, destination: self.source, transport }
    }
}

impl fmt::Display for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.transport {
            Transport::Tcp { from, to, .. } | Transport::Udp { from, to } => {
                write!(
                    f,
                    "{} > {}",
                    SocketAddr::new(self.source, from),
                    SocketAddr::new(self.destination, to)
                )
            }
            _ => write!(f, "{} > {}", self.source, self.destination),
        }
    }
}
