//! A cloud in working order, with every record that the features' changes can make.

use super::*;

impl Cloud {
    /// The first router joins the first two inside networks, and the second has the third.
    pub fn orderly(seed: u64) -> Self {
        let mut cloud = Self { is_orderly: true, ..Self::new(seed) };
        for number in 0..NODES {
            let node = cloud.draw(number, Self::node);
            cloud.model.put(node).unwrap();
        }
        (0..NETWORKS).for_each(|number| cloud.orderly_network(number));
        (0..ROUTERS).for_each(|number| cloud.orderly_router(number));
        for number in 0..GROUPS {
            let group = SecurityGroup { stateful: number > 0, ..cloud.draw(number, Self::group) };
            cloud.model.put(group).unwrap();
        }
        for number in 0..10 {
            let rule = cloud.draw(number, Self::rule);
            cloud.model.put(rule).unwrap();
        }
        let addresses = cloud.draw(0, Self::address_group);
        let rule = SecurityRule { remote: Remote::AddressGroup(addresses.id), ..cloud.draw(0, Self::rule) };
        cloud.model.put(addresses).unwrap();
        cloud.model.put(rule).unwrap();
        (0..GUESTS).for_each(|number| cloud.orderly_guest(number));
        let target = FloatingTarget { port: id(0), address: [10, 0, 1, 10].into(), router: id(0) };
        cloud.put_floating_ip(0, Some(target), Attached::default());
        cloud.make_every_feature_record();
        bridges().for_each(|bridge| cloud.map_ports(bridge));
        Self { is_orderly: false, ..cloud }
    }

    fn draw<T: Record>(&mut self, number: u8, make: fn(&mut Self) -> T) -> T {
        std::iter::repeat_with(|| make(self)).find(|record| record.id() == id(number)).unwrap()
    }

    fn orderly_network(&mut self, number: u8) {
        let segment = match number {
            EXTERNAL => Segment::Flat { physnet: "wire".into() },
            3 => Segment::Vlan { physnet: "wire".into(), id: 3 },
            _ => Segment::Tunnel { kind: TunnelType::Vxlan, id: number.into() },
        };
        let network = Network { segment, ..self.draw(number, Self::network) };
        self.model.put(network).unwrap();
        for family in Family::BOTH {
            let subnet = Subnet { pool: None, ..self.draw(2 * number + family as u8, Self::subnet) };
            self.model.put(subnet).unwrap();
        }
    }

    fn orderly_router(&mut self, number: u8) {
        let mut router = self.draw(number, Self::router);
        let place = |node| NodeBinding { node: id(node), slot: 50 + u16::from(number) };
        router.gateway.as_mut().unwrap().nodes = vec![place(number), place(1 - number)];
        self.model.put(router).unwrap();
        let insides = (1..NETWORKS).filter(|inside| inside / 3 == number);
        for port in insides.map(|inside| interface_port(number, inside)).chain([gateway_port(number)]) {
            let port = self.draw(port, Self::router_port);
            self.model.put(port).unwrap();
        }
    }

    /// The last is open.
    fn orderly_guest(&mut self, number: u8) {
        let mut port = self.port(number, [1, 1, 2, 3][usize::from(number % 4)]);
        port.binding.node_binding =
            Some(NodeBinding { node: id(number % NODES), slot: 1 + u16::from(number) });
        if number < GUESTS - 1 {
            (port.security.enabled, port.security.groups) = (true, [id(number % GROUPS)].into());
        }
        self.model.put(port).unwrap();
    }
}
