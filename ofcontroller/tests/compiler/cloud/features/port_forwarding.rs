//! Random port forwardings.

use deuteron_topology::features::port_forwarding::PortForwarding;

use super::super::*;

/// No floating IP points at these guests, and each has a floating IP for its forwardings.
const FORWARDED: [u8; 2] = [6, 7];

pub struct PortForwardings;

impl Feature for PortForwardings {
    fn makers(&self) -> &[(u8, Maker)] {
        &[(6, Cloud::forwarding)]
    }

    fn enlarge(&self, model: &mut Model, record: &Stored, _: &mut StdRng) -> Option<()> {
        let forwarding = record.downcast::<PortForwarding>().filter(|it| it.external.count() < 99)?;
        let [external, internal] = [2001, 3003].map(|first| PortRange { first, last: first + 255 });
        model.put(PortForwarding { external, internal, ..forwarding.clone() }).ok()
    }
}

impl Cloud {
    fn forwarding(&mut self, number: u8) -> Option<()> {
        let (floating, guest) = (FLOATING_IPS + number % 2, FORWARDED[usize::from(number % 2)]);
        let network = self.model.get::<Port>(id(guest))?.network;
        let mut attached =
            self.model.get::<FloatingIp>(id(floating)).map(|it| it.attached.clone()).unwrap_or_default();
        attached.set(Some(self.router_on(network)?));
        self.put_floating_ip(floating, None, attached)?;
        let first = 1000 + 100 * u16::from(number);
        let (one, range) = (PortRange::one, |first| PortRange { first, last: first + 4 });
        let shapes = [
            (one(first), one(first + 50)),
            (range(first), range(first)),
            (range(first), range(first + 50)),
            (range(first), one(first)),
        ];
        let (external, internal) = self.pick(number, &shapes)?;
        let protocol = self.pick(number / 2, &[IpProtocol::Tcp, IpProtocol::Udp])?;
        let (floating, port, address) =
            (id(floating), id(guest), [10, 0, Self::number_of(network), 10 + guest].into());
        let (id, meta, key) = (id(number), Meta::default(), key(number));
        self.put(PortForwarding { id, meta, key, floating, protocol, external, port, address, internal })
    }
}
