//! Two tenants with the same addresses and a guest on every node, who talk throughout.

use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Guest, Lab, PingCount, Record, Repeater, json};

use super::NODES;

const NAMES: [&str; 2] = ["red", "blue"];

pub struct Tenants {
    pub networks: [Record; 2],
    /// By tenant, then by node.
    pub guests: [Vec<Guest>; 2],
}

#[derive(Debug)]
pub struct Traffic {
    /// Between the stable nodes.
    pub pings: PingCount,
    pub delivered: usize,
    pub crossed: usize,
}

impl Tenants {
    pub fn boot(lab: &Lab) -> Self {
        let apis = NAMES.map(|name| lab.api.in_project(name));
        let networks = apis.each_ref().map(|api| api.network("vxlan", "10.0.0.0/24"));
        let guests = [0, 1].map(|tenant| {
            let boot = |(index, node): (usize, &'static str)| {
                let fields = json!({
                    "mac_address": format!("fa:16:3e:00:00:1{index}"),
                    "fixed_ips": [{"ip_address": format!("10.0.0.20{index}")}],
                });
                let port = apis[tenant].port(&networks[tenant], fields);
                move || lab.boot(&format!("{}-{node}", NAMES[tenant]), node, &port)
            };
            std::thread::scope(|scope| {
                let boots: Vec<_> = NODES.into_iter().enumerate().map(|it| scope.spawn(boot(it))).collect();
                boots.into_iter().map(|boot| boot.join().unwrap()).collect()
            })
        });
        Self { networks, guests }
    }

    pub fn wait_until_all_talk(&self) {
        for guests in &self.guests {
            guests[1..].iter().for_each(|guest| guest.wait_to_reach(guests[0].ip()));
        }
    }

    pub fn talk_during(&self, disturbance: impl FnOnce()) -> Traffic {
        self.wait_until_all_talk();
        let (mut senders, mut listeners) = (Vec::new(), Vec::new());
        for (tenant, guests) in self.guests.iter().enumerate() {
            for (guest, next) in guests.iter().zip(guests.iter().cycle().skip(1)) {
                let frames = [next.station(), Station::EVERYONE];
                senders
                    .push((guest.eth0(), frames.map(|to| frame::marked(guest.station(), to, NAMES[tenant]))));
                listeners.push((guest.eth0(), NAMES[tenant], NAMES[1 - tenant]));
            }
        }
        let chatter = Repeater::start(move |round| {
            let (link, frames) = &senders[round as usize % senders.len()];
            link.send(&frames[round as usize / senders.len() % 2]);
        });
        let pings = self.guests[0][0].ping_during(self.guests[0][1].ip(), disturbance);
        chatter.finish();
        let mut traffic = Traffic { pings, delivered: 0, crossed: 0 };
        for (link, own, other) in &mut listeners {
            link.expect_mark(own);
            traffic.delivered += link.count(own);
            traffic.crossed += link.count(other);
        }
        traffic
    }
}
