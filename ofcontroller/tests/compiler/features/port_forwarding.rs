//! How the flows of port forwardings reach a switch.

use deuteron_ofcontroller::compiler::Dormant;
use deuteron_protocol::Bridge;
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::*;

use crate::deployment::{Deployment, GATEWAYS, flat};
use crate::fairness::{distance, work_off};
use crate::growth::tenant;

#[test]
fn the_shifted_ports_of_forwardings_come_ahead_though_they_take_over_keys() {
    let mut deployment = Deployment::new(GATEWAYS);
    let outside = deployment.network(flat(), true);
    let guest = tenant(&mut deployment, outside, [0]).guests.remove(0);
    let mut floating = deployment.model.all::<FloatingIp>().next().unwrap().clone();
    floating.attached.set(floating.target.take().map(|target| target.router));
    deployment.model.put(floating.clone()).unwrap();
    let mut dormant = Dormant::default();
    let mut held = None;
    for _ in 0..2 {
        let old = Vec::from_iter(deployment.model.all::<PortForwarding>().map(|it| it.id));
        old.into_iter().for_each(|id| drop(deployment.model.remove(id)));
        for number in 1..=10 {
            let range = |first| PortRange { first, last: first + 255 };
            let forwarding = PortForwarding {
                id: deployment.name().0,
                meta: Meta::default(),
                key: Key(number.into()),
                floating: floating.id,
                protocol: IpProtocol::Tcp,
                external: range(256 * number),
                port: guest.id,
                address: [10, 0, 0, 9].into(),
                internal: range(256 * (number + 1)),
            };
            deployment.model.put(forwarding).unwrap();
        }
        deployment.compile();
        let next = deployment.compiler.program(&(deployment.nodes[0], Bridge::Integration));
        if let Some(before) = held.replace(next.clone()) {
            dormant.beside(before.clone());
            dormant.expect(&next);
            let ready = work_off(&mut dormant, &before);
            assert_eq!(distance(&before, &ready), 2560);
            assert!(distance(&ready, &dormant.beside(next.clone())) < 100);
            assert_eq!(distance(&work_off(&mut dormant, &next), &next), 0);
        }
    }
}
