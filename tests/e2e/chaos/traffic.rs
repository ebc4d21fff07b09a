//! What the tenants send throughout, and what must become of it.

use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use deuteron_tests::frame::{self, Station};
use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Host, PingCount, Repeater, wait_for, wait_until};

use super::StopOnDrop;
use super::tenants::{Tenant, Tenants};
use deuteron_tests::vpn::PROTECTED;

const PAUSE: Duration = Duration::from_millis(200);
const DISCARD: u16 = 9;

#[derive(Default)]
pub struct Traffic {
    /// Between the stable nodes, and to one from outside.
    lossless: Vec<(&'static str, PingCount)>,
    /// By way of the faulty nodes: how many of how many tries worked.
    lossy: Vec<(&'static str, usize, usize)>,
    delivered: usize,
    /// Frames and pages of the other tenant.
    crossed: usize,
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (way, PingCount { sent, lost }) in &self.lossless {
            writeln!(
                f,
                "{way}: {} of {sent} pings lost, in the runs {:?}",
                lost.len(),
                Vec::from_iter(
                    lost.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..=run[run.len() - 1]).take(20)
                )
            )?;
        }
        for (way, worked, tried) in &self.lossy {
            writeln!(f, "{way}: {worked} of {tried} tries worked")?;
        }
        write!(f, "{} marked frames delivered, and {} across tenants", self.delivered, self.crossed)
    }
}

impl Traffic {
    pub fn assert_none_crossed_or_lost(&self) {
        assert!(self.crossed == 0 && self.lossless.iter().all(|(_, it)| it.lost.is_empty()), "{self}");
        assert!(self.delivered > 0 && self.lossy.iter().all(|&(_, worked, _)| worked > 0), "{self}");
    }
}

pub fn wait_until_all_works(site: &Site, tenants: &Tenants) {
    for tenant in &tenants.all {
        for guest in tenant.all_guests() {
            guest.wait_to_reach(tenant.guests[0].ip());
            guest.wait_to_reach(INTERNET);
        }
        tenant.floating_ips.into_iter().for_each(|address| site.outside().wait_to_reach(address));
        // The monitors must have let each member back in.
        for member in &tenant.guests[1..] {
            wait_for(|| page(tenant), Some(member.name.clone()));
        }
    }
    tenants.vpn_guest.wait_to_reach(PROTECTED);
}

/// Who answers at the tenant's load balancer.
fn page(tenant: &Tenant) -> Option<String> {
    tenant.guests[0].fetch(tenant.web, "/", &[]).filter(|page| page.status == 200).map(|page| page.outcome())
}

/// Sends each tenant's name by every way: switched, flooded, routed, and from outside to its floating IPs.
fn start_marks(site: &Site, tenants: &Tenants) -> Repeater {
    let (mut frames, mut datagrams) = (Vec::new(), Vec::new());
    for tenant @ Tenant { name, guests, .. } in &tenants.all {
        let mark = format!("<{name}>");
        for (guest, next) in guests.iter().zip(guests.iter().cycle().skip(1)) {
            for to in [next.station(), Station::EVERYONE] {
                frames.push((guest.eth0(), frame::marked(guest.station(), to, name)));
            }
            datagrams.push((guest.udp((guest.ip(), 0)), tenant.routed.ip(), mark.clone()));
            datagrams.push((tenant.on_vlan.udp((tenant.on_vlan.ip(), 0)), guest.ip(), mark.clone()));
        }
        datagrams.extend(tenant.floating_ips.map(|to| (site.outside().udp((INTERNET, 0)), to, mark.clone())));
    }
    Repeater::start(move |round| {
        let round = round as usize;
        if round.is_multiple_of(2) {
            let (link, frame) = &frames[round / 2 % frames.len()];
            link.offer(frame);
        } else {
            let (socket, to, mark) = &datagrams[round / 2 % datagrams.len()];
            drop(socket.send_to(mark.as_bytes(), (*to, DISCARD)));
        }
    })
}

pub fn during(site: &Site, tenants: &Tenants, disturbance: impl FnOnce()) -> Traffic {
    wait_until_all_works(site, tenants);
    let ([red, blue], outside) = (&tenants.all, site.outside());
    let lossless: [(_, &Host, IpAddr); 4] = [
        ("Overlay", &red.guests[0], red.guests[1].ip().into()),
        ("VLAN", &red.on_vlan, red.routed.ip().into()),
        ("Router", &blue.guests[0], blue.routed.ip().into()),
        ("Floating IP", &outside, blue.floating_ips[0].into()),
    ];
    wait_until("the stable paths work", || lossless.iter().all(|(_, from, to)| from.reaches(*to)));
    let own_page = |tenant: &Tenant| page(tenant).map(|host| host.starts_with(tenant.name));
    // Each gives `None` if it failed, and whether the right tenant answered.
    let lossy: [(_, &(dyn Fn() -> Option<bool> + Sync)); 5] = [
        ("SNAT", &|| red.guests[1].reaches(INTERNET).then_some(true)),
        ("Floating IP on a faulty node", &|| outside.reaches(red.floating_ips[1]).then_some(true)),
        ("VPN", &|| tenants.vpn_guest.reaches(PROTECTED).then_some(true)),
        ("Red's load balancer", &|| own_page(red)),
        ("Blue's load balancer", &|| own_page(blue)),
    ];

    let (is_over, mut traffic) = (&AtomicBool::new(false), Traffic::default());
    let rounds = || std::iter::repeat_with(|| sleep(PAUSE)).take_while(|()| !is_over.load(Ordering::Relaxed));
    std::thread::scope(|scope| {
        let stop = StopOnDrop(is_over);
        let tries = lossy
            .map(|(way, attempt)| (way, scope.spawn(move || Vec::from_iter(rounds().map(|()| attempt())))));
        let listeners = [(red, blue), (blue, red)].map(|(own, other)| {
            let mut links = Vec::from_iter(own.all_guests().map(|guest| guest.eth0()));
            scope.spawn(move || {
                let mut counts = [0, 0];
                for frame in
                    rounds().flat_map(|()| Vec::from_iter(links.iter_mut().flat_map(|link| link.take())))
                {
                    counts[0] += usize::from(frame::has_mark(&frame, own.name));
                    counts[1] += usize::from(frame::has_mark(&frame, other.name));
                }
                counts
            })
        });
        let (marks, pings) =
            (start_marks(site, tenants), lossless.map(|(way, from, to)| (way, from.start_pings(to))));
        disturbance();
        marks.finish();
        traffic.lossless = pings.map(|(way, pings)| (way, pings.finish())).into();
        drop(stop);
        for (way, outcomes) in tries.map(|(way, thread)| (way, thread.join().unwrap())) {
            traffic.crossed += outcomes.iter().filter(|&&it| it == Some(false)).count();
            traffic.lossy.push((way, outcomes.iter().flatten().count(), outcomes.len()));
        }
        for [own, other] in listeners.map(|thread| thread.join().unwrap()) {
            (traffic.delivered, traffic.crossed) = (traffic.delivered + own, traffic.crossed + other);
        }
    });
    traffic
}
