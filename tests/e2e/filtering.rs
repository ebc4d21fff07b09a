//! What the tests of port security and security groups share.

use deuteron_tests::frame::parse_mac;
use deuteron_tests::packet::{End, Path};
use deuteron_tests::{Guest, Lab, QUIET, Record, TIMEOUT, Value, json, wait_until};

pub const ETHERTYPES: [&str; 2] = ["IPv4", "IPv6"];
const DROP_TABLE: u8 = 81;

/// A dual-stack network on a gateway node and a compute-only one.
pub struct Site {
    pub lab: Lab,
    pub network: Record,
}

impl Site {
    pub fn up() -> Self {
        let lab = Lab::up("--nodes 2 --compute-only 1");
        let network = lab.api.network("vxlan", "10.0.0.0/24");
        lab.api.subnet(&network, "2001:db8::/64", json!({"enable_dhcp": false}));
        Self { lab, network }
    }

    /// A guest at 10.0.0.`number` and 2001:db8::`number`.
    pub fn guest(&self, name: &str, node: &str, number: u8, mut fields: Value) -> Guest {
        let addresses = [format!("10.0.0.{number}"), format!("2001:db8::{number}")];
        fields["fixed_ips"] = addresses.map(|address| json!({"ip_address": address})).into();
        self.lab.boot(name, node, &self.lab.api.port(&self.network, fields))
    }

    /// The guest under test at 10, and two in the open group: at 11 on its node, and at 12 on the other.
    pub fn subject_and_peers(&self, fields: Value) -> (Guest, [Guest; 2]) {
        let subject = self.guest("subject", "node2", 10, fields);
        let peers = [self.guest("near", "node2", 11, json!({})), self.guest("far", "node1", 12, json!({}))];
        self.settle();
        (subject, peers)
    }

    /// A group without even the rules that let everything out.
    pub fn empty_group(&self, fields: Value) -> Record {
        let group = self.lab.api.create("security_group", fields);
        let rules = self.lab.api.list("security_group_rule");
        for rule in rules.iter().filter(|rule| rule["security_group_id"] == group.id()) {
            self.lab.api.delete(rule);
        }
        group
    }

    /// The same rule for both families.
    pub fn rules(&self, group: &Record, mut fields: Value) -> [Record; 2] {
        ETHERTYPES.map(|ethertype| {
            fields["ethertype"] = ethertype.into();
            self.lab.api.rule(group, fields.clone())
        })
    }

    pub fn update(&self, guest: &Guest, changes: Value) {
        self.lab.api.update(&guest.port, changes);
        self.settle();
    }

    pub fn settle(&self) {
        self.lab.settle();
        self.lab.wait_for_caches();
    }

    fn drops(&self) -> usize {
        let dump = |node| self.lab.ovs_ofctl(node, &format!("dump-flows br-int table={DROP_TABLE}"));
        let flows = dump("node1") + &dump("node2");
        let counts = flows.split([' ', ',']).filter_map(|word| word.strip_prefix("n_packets="));
        counts.map(|count| count.parse::<usize>().unwrap()).sum()
    }

    /// As [`check`], and each frame that does not pass must be counted as dropped.
    #[track_caller]
    pub fn check_counted(&self, from: &Guest, to: &Guest, cases: &[Case]) {
        self.settle();
        let wanted = self.drops() + cases.iter().filter(|case| !case.passes).count();
        check(from, to, cases);
        wait_until("every drop is counted", || self.drops() >= wanted);
    }
}

/// A guest's IPv4 end, then its IPv6 one.
pub fn ends(guest: &Guest) -> [End; 2] {
    let mac = parse_mac(guest.port.text("mac_address"));
    [true, false].map(|v4| End { mac, ip: guest.addresses().find(|ip| ip.is_ipv4() == v4).unwrap() })
}

pub fn paths(from: &Guest, to: &Guest) -> [Path; 2] {
    [0, 1].map(|family| ends(from)[family].to(ends(to)[family]))
}

/// Asserts whether a UDP datagram of three fragments arrives between these ports.
#[track_caller]
pub fn check_fragmented(
    from: &Guest,
    to: &Guest,
    path: Path,
    (source, destination): (u16, u16),
    passes: bool,
) {
    let (sender, receiver) = (from.udp((path.from.ip, source)), to.udp((path.to.ip, destination)));
    sender.send_to(&[0; 4_000], (path.to.ip, destination)).unwrap();
    receiver.set_read_timeout(Some(if passes { TIMEOUT } else { QUIET })).unwrap();
    let arrived = receiver.recv(&mut [0; 4_000]).is_ok();
    assert_eq!(arrived, passes, "fragments from {} to port {destination} of {}", from.name, path.to.ip);
}

pub struct Case {
    what: &'static str,
    frame: Vec<u8>,
    passes: bool,
}

pub fn passes(what: &'static str, frame: Vec<u8>) -> Case {
    Case { what, frame, passes: true }
}

pub fn dropped(what: &'static str, frame: Vec<u8>) -> Case {
    Case { what, frame, passes: false }
}

impl Case {
    /// A receiver hears frames without their VLAN tags.
    fn is(&self, heard: &[u8]) -> bool {
        let tag = if self.frame[12..14] == [0x81, 0x00] { 4 } else { 0 };
        heard[..12] == self.frame[..12] && heard[12..].starts_with(&self.frame[12 + tag..])
    }

    fn name(&self) -> String {
        format!("{} (ethertype {:02x}{:02x})", self.what, self.frame[12], self.frame[13])
    }
}

/// Sends each frame, and asserts that those that should pass arrive unchanged, and no others.
#[track_caller]
pub fn check(from: &Guest, to: &Guest, cases: &[Case]) {
    let (sender, mut receiver) = (from.eth0(), to.eth0());
    for case in cases {
        sender.send(&case.frame);
        if case.passes {
            receiver.expect(&format!("{} from {}", case.name(), from.name), |heard| case.is(heard));
        }
    }
    if cases.iter().all(|case| case.passes) {
        return;
    }
    std::thread::sleep(QUIET);
    let heard = receiver.received();
    let leaked = cases.iter().filter(|case| !case.passes && heard.iter().any(|frame| case.is(frame)));
    let leaked: Vec<_> = leaked.map(Case::name).collect();
    assert!(leaked.is_empty(), "{} heard from {}: {leaked:#?}", to.name, from.name);
}

/// As [`check`], with the cases for IPv4 and for IPv6.
#[track_caller]
pub fn check_both(from: &Guest, to: &Guest, cases: impl Fn(Path) -> Vec<Case>) {
    check(from, to, &paths(from, to).into_iter().flat_map(cases).collect::<Vec<_>>());
}
