//! The bodies of `POST /deuteron/v1/trace/frames`: many frames, each given in full, against one reading
//! of the switches. Hosts do not answer, and no steps are recorded.

use deuteron_openflow::Field;
use deuteron_protocol::Attachment;
use deuteron_topology::{Id, Mac, Network, Port};
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::diagnosis::Failure;
pub use super::interpreter::Connection;
use super::interpreter::{Disposition, Interpreter};
use super::packet::Headers;
use super::packet::Packet;
use super::{Cause, Error};

const MAX_FRAMES: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// In order. Each finds the connections of those before it.
    pub frames: Vec<Frame>,
    /// Those of an earlier answer, to go on from there.
    #[serde(default)]
    pub connections: Vec<Connection>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub at: Location,
    pub source_mac: Mac,
    pub destination_mac: Mac,
    pub headers: Headers,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Location {
    /// A subport goes by its own id, and its frames have no tag here.
    Port(Id<Port>),
    /// The physical network that carries a flat or VLAN network.
    #[serde(rename = "wire")]
    ProviderNetwork(Id<Network>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcomes {
    pub outcomes: Vec<Outcome>,
    pub connections: Vec<Connection>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// Every copy that leaves a switch for a guest or a provider network, whether or not its MAC is there.
    pub copies: Vec<Frame>,
    /// Why no guest has one, if none does.
    pub cause: Option<Cause>,
}

pub fn follow(context: &Context, batch: &Batch) -> Result<Outcomes, Error> {
    if batch.frames.len() > MAX_FRAMES {
        return Err(Error::Invalid(format!("a request takes at most {MAX_FRAMES} frames")));
    }
    let mut interpreter = Interpreter::new(context, false);
    interpreter.connections = batch.connections.iter().cloned().collect();
    // Not up to the first error, so that all unread bridges are noted at once.
    let outcomes: Vec<_> =
        batch.frames.iter().map(|frame| follow_one(context, &mut interpreter, frame)).collect();
    Ok(Outcomes {
        outcomes: outcomes.into_iter().collect::<Result<_, _>>()?,
        connections: interpreter.connections.into_list(),
    })
}

fn follow_one<'a>(
    context: &'a Context,
    interpreter: &mut Interpreter<'a>,
    frame: &Frame,
) -> Result<Outcome, Error> {
    let Frame { at, source_mac, destination_mac, headers } = *frame;
    if destination_mac.is_multicast() || headers.family() != headers.destination.into() {
        return Err(Error::Invalid(format!(
            "{headers} needs a unicast MAC, and addresses of one IP version"
        )));
    }
    let packet = Packet::ip(source_mac, destination_mac, headers);
    interpreter.events.clear();
    let sender = match at {
        Location::Port(id) => {
            let port =
                context.model.get(id).ok_or_else(|| Error::Invalid(format!("no port has the id {id}")))?;
            port.node()
                .into_iter()
                .for_each(|node| interpreter.inject(node, &Attachment::Guest(id), packet.clone(), None));
            Some(port)
        }
        Location::ProviderNetwork(id) => {
            let network = context.model.get(id).filter(|network| network.is_provider());
            let unknown = || Error::Invalid(format!("no flat or VLAN network has the id {id}"));
            interpreter.inject_on_provider_network(network.ok_or_else(unknown)?, &packet, None);
            None
        }
    };
    interpreter.finish();
    let copies = interpreter.ends_with_copies().filter_map(|(_, event, disposition)| {
        let at = match *disposition {
            Disposition::Guest(port) => Location::Port(port),
            Disposition::ProviderNetwork(network) => Location::ProviderNetwork(network.id),
            _ => return None,
        };
        let [source_mac, destination_mac] =
            [Field::EthSrc, Field::EthDst].map(|field| event.packet.mac(field));
        Some(Frame { at, source_mac, destination_mac, headers: event.packet.headers()? })
    });
    let copies: Vec<_> = copies.collect();
    if interpreter.ends().any(|(_, _, disposition)| matches!(disposition, Disposition::Guest(_))) {
        return Ok(Outcome { copies, cause: None });
    }
    match context.diagnose(interpreter, sender, None, None).1 {
        Failure::Dropped(report) => {
            let has_left = report.cause == Cause::Unexplained
                && interpreter.ends().any(|(_, _, it)| matches!(it, Disposition::ProviderNetwork(_)));
            Ok(Outcome { copies, cause: (!has_left).then_some(report.cause) })
        }
        Failure::Unknown(why) => Err(Error::Unavailable(why)),
    }
}
