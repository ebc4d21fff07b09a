//! Random packet logs.

use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::packet_log::{Log, LogEvent, LoggedResource};

use super::super::*;

pub struct PacketLogs;

impl Feature for PacketLogs {
    fn makers(&self) -> &[(u8, Maker)] {
        &[(6, Cloud::log)]
    }
}

impl Cloud {
    fn log(&mut self, number: u8) -> Option<()> {
        let (logged, group) = match number % 2 {
            0 => (LoggedResource::SecurityGroup, id::<SecurityGroup>(self.pick(number, &[0, 1, 2])?).uuid()),
            _ => (
                LoggedResource::FirewallGroup,
                id::<FirewallGroup>(self.pick(number / 2, &[0, 1, 2])?).uuid(),
            ),
        };
        let (group, port) = (Some(group), self.any_guest(number / 4).map(|port| port.id));
        let (group, port) =
            self.pick(number / 2, &[(group, None), (None, port), (None, None), (group, port)])?;
        let event = self.pick(number / 2, &[LogEvent::All, LogEvent::Accept, LogEvent::Drop])?;
        let (id, meta, key, enabled) = (id(number), Meta::default(), key(number), self.mostly());
        self.put(Log { id, meta, key, enabled, logged, group, port, event })
    }
}
