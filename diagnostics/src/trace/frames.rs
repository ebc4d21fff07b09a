//! The bodies of `POST /deuteron/v1/trace/frames`: many frames, each given in full, against one reading
//! of the switches. No host is played, and no story is told.

use deuteron_openflow::Field;
use deuteron_protocol::Attachment;
use deuteron_topology::{Id, Mac, Network, Port};
use serde::{Deserialize, Serialize};

use super::diagnosis::Stop;
use super::scene::Scene;
pub use super::walk::{Connection, Headers, Transport};
use super::walk::{Fate, Packet, Walk};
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
    pub at: Place,
    pub source_mac: Mac,
    pub destination_mac: Mac,
    pub headers: Headers,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// A subport goes by its own id, and its frames have no tag here.
    Port(Id<Port>),
    /// The wire of a flat or VLAN network.
    Wire(Id<Network>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcomes {
    pub outcomes: Vec<Outcome>,
    pub connections: Vec<Connection>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// Every copy that leaves a switch for a guest or a wire, whether or not its MAC is there.
    pub copies: Vec<Frame>,
    /// Why no guest has one, if none does.
    pub cause: Option<Cause>,
}

pub fn follow(scene: &Scene, batch: &Batch) -> Result<Outcomes, Error> {
    if batch.frames.len() > MAX_FRAMES {
        return Err(Error::Invalid(format!("a request takes at most {MAX_FRAMES} frames")));
    }
    let mut walk = Walk::new(scene, false);
    walk.connections = batch.connections.iter().cloned().collect();
    // Not up to the first error, so that all unread bridges are noted at once.
    let outcomes: Vec<_> = batch.frames.iter().map(|frame| follow_one(scene, &mut walk, frame)).collect();
    Ok(Outcomes {
        outcomes: outcomes.into_iter().collect::<Result<_, _>>()?,
        connections: walk.connections.into_list(),
    })
}

fn follow_one<'a>(scene: &'a Scene, walk: &mut Walk<'a>, frame: &Frame) -> Result<Outcome, Error> {
    let Frame { at, source_mac, destination_mac, headers } = *frame;
    if destination_mac.is_multicast() || headers.family() != headers.destination.into() {
        return Err(Error::Invalid(format!(
            "{headers} needs a unicast MAC, and addresses of one IP version"
        )));
    }
    let packet = Packet::ip(source_mac, destination_mac, headers);
    walk.events.clear();
    let sender = match at {
        Place::Port(id) => {
            let port =
                scene.model.get(id).ok_or_else(|| Error::Invalid(format!("no port has the id {id}")))?;
            port.node()
                .into_iter()
                .for_each(|node| walk.plug_in(node, &Attachment::Guest(id), packet.clone(), None));
            Some(port)
        }
        Place::Wire(id) => {
            let network = scene.model.get(id).filter(|network| network.is_provider());
            let unknown = || Error::Invalid(format!("no flat or VLAN network has the id {id}"));
            walk.put_on_wire(network.ok_or_else(unknown)?, &packet, None);
            None
        }
    };
    walk.finish();
    let copies = walk.ends().filter_map(|(_, event, fate)| {
        let at = match *fate {
            Fate::Guest(port) => Place::Port(port),
            Fate::Wire(network) => Place::Wire(network.id),
            _ => return None,
        };
        let [source_mac, destination_mac] =
            [Field::EthSrc, Field::EthDst].map(|field| event.packet.mac(field));
        Some(Frame { at, source_mac, destination_mac, headers: event.packet.headers()? })
    });
    let copies: Vec<_> = copies.collect();
    if copies.iter().any(|copy| matches!(copy.at, Place::Port(_))) {
        return Ok(Outcome { copies, cause: None });
    }
    match scene.diagnose(walk, sender, None, None).1 {
        Stop::Lost(loss) => {
            let has_left = loss.cause == Cause::Unexplained && !copies.is_empty();
            Ok(Outcome { copies, cause: (!has_left).then_some(loss.cause) })
        }
        Stop::Unknown(why) => Err(Error::Unavailable(why)),
    }
}
