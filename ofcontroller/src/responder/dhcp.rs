//! DHCP and router advertisements for the nodes whose agents do not serve them, so that guests keep their
//! addresses while a cloud is upgraded from the first release.

use std::sync::Arc;

use deuteron_packet::{dhcp4, dhcp6, router_advertisement};
use deuteron_topology::dhcp::{PortConfig, SubnetConfig};
use deuteron_topology::{Node, Port};
use tokio::time::Instant;

use super::Context;
use crate::pipeline::Punt;

pub fn answer(context: &mut Context, port: &Port, punt: Punt, request: &[u8]) -> Option<()> {
    let (model, settings) = (context.model(), &context.compiler.settings().dhcp);
    let config = PortConfig::of(port, |id| SubnetConfig::of(model, model.get(id)?, settings).map(Arc::new))?;
    let frames = match punt {
        Punt::Dhcp4 => vec![dhcp4::answer(&config, request)?],
        Punt::Dhcp6 => vec![dhcp6::answer(&config, request)?],
        _ => router_advertisement::advertisements(&config).into_values().collect(),
    };
    frames.into_iter().try_for_each(|frame| context.send_to_guest(port, frame))
}

/// Sends the unsolicited advertisements.
#[derive(Default)]
pub struct Advertiser {
    due: Option<Instant>,
}

impl Advertiser {
    pub fn poll(&mut self, context: &mut Context) -> Option<Instant> {
        if self.due.is_none_or(|due| due <= context.now) {
            let model = context.model();
            let nodes = model.all::<Node>().filter(|node| !node.facts.capabilities.serves_dhcp);
            for port in nodes.flat_map(|node| model.referrers::<Port>(node.id)) {
                answer(context, port, Punt::RouterSolicitation, &[]);
            }
            self.due = Some(context.now + router_advertisement::INTERVAL);
        }
        self.due
    }
}
