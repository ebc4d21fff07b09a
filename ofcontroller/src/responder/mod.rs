//! Answers to packet-ins. Only what can wait out an absent controller is answered here.

mod dhcp4;
mod dhcp4_message;
mod frame;

use deuteron_openflow::{Action, Message, PacketIn, PacketOut, port};
use deuteron_topology::{Id, Node, Port};

use crate::compiler::{Compiler, Cookie};
use crate::pipeline::Punt;
use crate::pipeline::register::REASON;

pub fn answer(compiler: &Compiler, node: Id<Node>, packet: &PacketIn) -> Option<Message> {
    let model = compiler.model();
    // The flow that sent the packet names its port, whatever the packet itself claims.
    let sender: &Port = model.get(Cookie(packet.cookie).record(model)?.id()?)?;
    let ofport = compiler.wirings().plug(node, sender.id).filter(|_| sender.node() == Some(node))?;
    let reason = packet.metadata.get_bits(REASON);
    let frame = match Punt::ALL.iter().find(|&&punt| punt as u128 == reason)? {
        Punt::Dhcp4 => dhcp4::answer(compiler.settings(), model, sender, &packet.packet)?,
    };
    let actions = vec![Action::Output(ofport)];
    Some(Message::PacketOut(PacketOut { in_port: port::CONTROLLER, actions, packet: frame.into() }))
}
