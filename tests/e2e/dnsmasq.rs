//! A port's `extra_dhcp_opts` have the effect that they have in dnsmasq, as Neutron's DHCP agent runs it.

use std::fs;

use deuteron_tests::dhcp::{Options, ask4, ask4_as, ask6};
use deuteron_tests::{Daemon, Guest, Lab, json, run, wait_until};

/// An option of our own, by which an answer shows which options its server had.
const MARKER: u16 = 254;
const IPXE: [u8; 3] = [175, 1, 0];
const CLIENT_ID: &str = "ff:00:00:00:00:00:02:00:00:02:c9:00:01";

/// Two guests with the same addresses. One is served by Deuteron, and the other by dnsmasq.
struct Twins {
    /// Declared first, so that it ends before its lab.
    dnsmasq: Option<Daemon>,
    lab: Lab,
    guests: [Guest; 2],
    round: u32,
}

impl Twins {
    fn up() -> Self {
        let lab = Lab::up("--nodes 1");
        let network = |enable_dhcp: bool| {
            let network = lab.api.create("network", json!({"port_security_enabled": enable_dhcp}));
            for cidr in ["10.0.0.0/24", "fd00::/64"] {
                lab.api.subnet(&network, cidr, json!({"enable_dhcp": enable_dhcp}));
            }
            network
        };
        let (ours, theirs) = (network(true), network(false));
        let boot = |name, network, host: u8| {
            let addresses =
                [format!("10.0.0.{host}"), format!("fd00::{host}")].map(|it| json!({"ip_address": it}));
            lab.boot(name, "node1", &lab.api.port(network, json!({"fixed_ips": addresses})))
        };
        boot("server", &theirs, 2);
        let guests = [boot("ours", &ours, 50), boot("theirs", &theirs, 50)];
        Self { dnsmasq: None, lab, guests, round: 0 }
    }

    /// Gives both servers these options, and no others.
    fn set(&mut self, version: u8, options: &[(&str, &str)]) {
        self.round += 1;
        let (code, marker) = (MARKER.to_string(), format!("round{}", self.round));
        let options = [options, &[(&code, &marker)]].concat();
        let port = &self.guests[0].port;
        let mut edits = self.lab.api.show(port)["extra_dhcp_opts"].as_array().unwrap().clone();
        edits.iter_mut().for_each(|old| old["opt_value"] = json!(null));
        edits.extend(
            options
                .iter()
                .map(|(name, value)| json!({"opt_name": name, "opt_value": value, "ip_version": version})),
        );
        self.lab.api.update(port, json!({"extra_dhcp_opts": edits}));
        self.start_dnsmasq(version, &options);
        let ask = |guest| if version == 4 { ask4(guest, &[]) } else { ask6(guest, false) };
        for guest in &self.guests {
            wait_until("the options are served", || ask(guest).get(&MARKER) == Some(&marker.clone().into()));
        }
    }

    fn start_dnsmasq(&mut self, version: u8, options: &[(&str, &str)]) {
        let line = |&(name, value): &(&str, &str)| {
            let (tags, name) = name.split_at(name.rfind(',').map_or(0, |comma| comma + 1));
            let kind = match version {
                6 => "option6:",
                _ if name.parse::<u8>().is_ok() => "",
                _ => "option:",
            };
            // Neutron means an empty value to withhold the option. dnsmasq 2.90 does so only with no comma.
            let comma = if value.is_empty() { "" } else { "," };
            format!("tag:port,{tags}{kind}{name}{comma}{value}\n")
        };
        let (ids, options): (Vec<_>, Vec<_>) = options.iter().partition(|(name, _)| *name == "client-id");
        let file = self.lab.dir().join("dnsmasq-options");
        fs::write(&file, options.iter().map(line).collect::<String>()).unwrap();
        let mac = self.guests[1].port.text("mac_address");
        let id: String = ids.iter().map(|(_, id)| format!("id:{id},")).collect();
        let mut command = self.lab.parts.command("server", "dnsmasq").unwrap();
        command
            .args(["--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping"])
            .args(["--dhcp-match=set:ipxe,175", "--dhcp-userclass=set:ipxe6,iPXE"])
            .args([
                "--dhcp-range=10.0.0.0,static,255.255.255.0,86400s",
                "--dhcp-range=fd00::,static,64,86400s",
            ])
            .arg(format!("--dhcp-host={mac},{id}10.0.0.50,set:port"))
            .arg(format!("--dhcp-host=id:00:03:00:01:{mac},[fd00::50],set:port"))
            .arg(format!("--dhcp-optsfile={}", file.display()));
        self.dnsmasq = None;
        self.dnsmasq = Some(Daemon::start(&mut command, self.lab.dir().join("dnsmasq.txt")));
    }

    /// Asserts that both answers have the same for `codes`, and returns how many of those they have.
    #[track_caller]
    fn agree(&self, codes: &[u16], ask: impl Fn(&Guest) -> Options) -> usize {
        let [ours, theirs] = self.guests.each_ref().map(ask);
        for code in codes {
            assert_eq!(ours.get(code), theirs.get(code), "option {code} in round {}", self.round);
        }
        codes.iter().filter(|code| ours.contains_key(code)).count()
    }

    fn every_name_that_dnsmasq_lists_is_known(&mut self, version: u8) {
        let topic = if version == 4 { "dhcp" } else { "dhcp6" };
        let list =
            run(self.lab.parts.command("server", "dnsmasq").unwrap().args(["--help", topic])).succeeds();
        let named = list.lines().filter_map(|line| line.trim().split_once(' '));
        let named: Vec<_> =
            named.filter_map(|(code, name)| Some((code.parse::<u16>().ok()?, name))).collect();
        assert!(named.len() > 10, "{list}");
        let ask = |guest: &Guest| if version == 4 { ask4(guest, &[]) } else { ask6(guest, false) };
        self.set(version, &[]);
        let (defaults, mut left) = (ask(&self.guests[0]), named);
        // We add a route of our own to these, so they are compared apart.
        left.retain(|&(_, name)| name != "classless-static-route");
        // No one value suits them all.
        for value in [if version == 4 { "10.0.0.9" } else { "[fd00::9]" }, "77", "a.test"] {
            for some in left.clone().chunks(16) {
                self.set(version, &some.iter().map(|&(_, name)| (name, value)).collect::<Vec<_>>());
                let [ours, theirs] = self.guests.each_ref().map(ask);
                let agrees =
                    |code| ours.get(code) != defaults.get(code) && ours.get(code) == theirs.get(code);
                left.retain(|named| !some.iter().any(|tried| tried == named && agrees(&tried.0)));
            }
        }
        assert!(left.is_empty(), "{left:?}");
    }
}

#[test]
fn dhcpv4_options_are_served_as_dnsmasq_serves_them() {
    let mut twins = Twins::up();
    twins.every_name_that_dnsmasq_lists_is_known(4);
    let plain = |guest: &Guest| ask4(guest, &[]);

    let forms = [
        ("224", "5"),
        ("225", "300"),
        ("226", "70000"),
        ("227", "-2"),
        ("228", "5i"),
        ("229", "1:2:ff"),
        ("230", "\"10.0.0.1\""),
        ("231", "10.0.0.1, 0.0.0.0"),
        ("232", "10.1.0.0/16,10.0.0.9"),
        ("233", "two words, and more # a comment"),
        ("234", "\"a\\tb\\\"c #d\""),
        ("252", "http://a.test/wpad.dat#x"),
        ("mtu", "05:78"),
        ("time-offset", "-3600"),
        ("NTP-server", "0.0.0.0"),
        ("sip-server", "sip.test"),
        ("domain-search", "a.test,b.example"),
        ("249", "10.2.0.0/15,10.0.0.9"),
        ("T1", "5m"),
        ("T2", "2h"),
    ];
    twins.set(4, &forms);
    let codes: Vec<_> = (224..=234).chain([252, 26, 2, 42, 120, 119, 249, 58, 59]).collect();
    assert_eq!(twins.agree(&codes, plain), codes.len());

    // What means nothing is left out, and the rest is served.
    twins.set(
        4,
        &[("colour", "red"), ("150", "fd00::9"), ("router", ""), ("T1", "2w"), ("81", "a"), ("53", "5")],
    );
    assert_eq!(twins.agree(&[150, 3, 81, 53, 58, 59], plain), 3);

    let ironic = [
        ("client-id", CLIENT_ID),
        ("tag:!ipxe,67", "undionly.kpxe"),
        ("tag:ipxe,67", "http://10.0.0.9:8080/boot.ipxe"),
        ("60", "HTTPClient"),
        ("66", "10.0.0.9"),
        ("150", "10.0.0.9"),
        ("255", "10.0.0.9"),
        ("tag:known,tag:!other,224", "yes"),
        ("tag:other,225", "no"),
        ("tag:ipxe,encap:175,176", "1b"),
        ("tag:known,vi-encap:9,1", "text"),
        ("tag:known,vendor:Acme,2", "10.0.0.9"),
        ("tag:known,vendor:HTTP,3", "text"),
    ];
    twins.set(4, &ironic);
    let codes = [60, 66, 67, 150, 255, 224, 225, 175, 125];
    assert_eq!(twins.agree(&codes, plain), 7);
    assert_eq!(twins.agree(&codes, |guest| ask4(guest, &IPXE)), 8);
    let acme = |guest: &Guest| ask4(guest, b"\x3c\x06Acme 1");
    assert_eq!(twins.agree(&[43], acme), 1);

    // An InfiniBand client has no hardware address to give.
    let id = hex::decode(CLIENT_ID.replace(':', "")).unwrap();
    let id = [&[61, id.len() as u8], &id[..]].concat();
    assert_eq!(twins.agree(&codes, |guest| ask4_as(guest, (32, &[]), &id)), 7);

    // The client's vendor class counts only where the port sends none.
    twins.set(4, &[("tag:known,vendor:Acme,2", "10.0.0.9")]);
    assert_eq!(twins.agree(&[43], acme), 1);
    assert_eq!(twins.agree(&[43], plain), 0);

    // A port's own routes replace the subnet's. Only the route to the node's services is added.
    twins.set(4, &[("classless-static-route", "10.1.0.0/16,10.0.0.9")]);
    let [ours, theirs] = twins.guests.each_ref().map(plain);
    assert_eq!(ours[&121], [&theirs[&121][..], &[32, 198, 51, 100, 254, 0, 0, 0, 0]].concat());
    twins.set(4, &[("classless-static-route", "")]);
    assert_eq!(plain(&twins.guests[0]).get(&121), None);
}

#[test]
fn dhcpv6_options_are_served_as_dnsmasq_serves_them() {
    let mut twins = Twins::up();
    twins.every_name_that_dnsmasq_lists_is_known(6);
    let options = [
        ("tag:!ipxe6,59", "tftp://[fd00::9]/snponly.efi"),
        ("tag:ipxe6,59", "http://[fd00::9]:8080/boot.ipxe"),
        ("bootfile-param", "a,\"b,c\""),
        ("dns-server", "[fd00::53],[fd00::54]"),
        ("ntp-server", "a.test,b.test"),
        ("domain-search", "a.test,b.test"),
        ("tag:dhcpv6,224", "1:2:3:4:5:6:7:8"),
        ("tag:known,vi-encap:9,1", "text"),
        ("tftp-server", "fd00::9"),
    ];
    twins.set(6, &options);
    let codes = [59, 60, 23, 56, 24, 224, 17, 32];
    for is_ipxe in [false, true] {
        assert_eq!(twins.agree(&codes, |guest| ask6(guest, is_ipxe)), codes.len());
    }
}
