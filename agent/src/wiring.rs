//! What OVSDB says of the interfaces that others have put on any bridge.

use deuteron_protocol::health::LinkState;
use deuteron_topology::{Id, Port};

use crate::switch::{Interface, NotReady, Switch};

/// It is empty while OVSDB does not answer.
#[derive(Default)]
pub struct Wiring {
    pub plugs: Vec<Plug>,
    pub not_ready: Option<NotReady>,
}

#[derive(Clone)]
pub struct Plug {
    pub name: String,
    pub bridge: String,
    pub port: Option<Id<Port>>,
    /// Whether the kernel knows more of it.
    pub is_device: bool,
    /// Whether it may lead out of the node.
    pub may_be_uplink: bool,
    pub state: LinkState,
}

impl Wiring {
    pub fn of(switch: &Switch, not_ready: Option<NotReady>) -> Self {
        let plugs = switch.bridges.values().flat_map(|bridge| {
            let foreign = switch.ports_of(bridge).filter(|(_, port)| !port.is_ours());
            foreign.flat_map(|(_, port)| switch.interfaces_of(port)).map(|it| plug(&bridge.name, it))
        });
        let mut plugs = Vec::from_iter(plugs);
        plugs.sort_by(|a, b| a.name.cmp(&b.name));
        Self { plugs, not_ready }
    }
}

fn plug(bridge: &str, interface: &Interface) -> Plug {
    let is_internal = interface.r#type == "internal";
    let state = match interface {
        Interface { error: Some(_), .. } => LinkState::Missing,
        // Its device may be in another namespace, where the switch does not see the link.
        _ if interface.is_link_down() && !is_internal => LinkState::NoCarrier,
        _ => LinkState::Up,
    };
    Plug {
        name: interface.name.clone(),
        bridge: bridge.to_owned(),
        port: interface.external_ids.get("iface-id").and_then(|id| id.parse().ok()),
        is_device: interface.is_device(),
        may_be_uplink: !is_internal && interface.r#type != "patch",
        state,
    }
}
