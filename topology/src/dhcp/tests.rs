//! What dnsmasq also does is compared with dnsmasq itself, in `tests/e2e/dnsmasq.rs`.

use super::*;

fn size(name: &str, value: &str, ip_version: u8) -> Result<usize, OptionError> {
    ExtraOption { opt_name: name.into(), opt_value: value.into(), ip_version }.size()
}

#[test]
fn ovns_names_are_known_too() {
    for (name, value, version, bytes) in [
        ("lease-time", "600", 4, 4),
        ("wpad", "http://a/", 4, 9),
        ("path-prefix", "/a", 4, 2),
        ("bootfile-name-alt", "a", 4, 1),
        ("ms-classless-static-route", "10.0.0.0/8,10.0.0.1", 4, 6),
        ("bootfile-name", "tftp://a/b", 6, 10),
    ] {
        assert_eq!(size(name, value, version), Ok(bytes), "{name}");
    }
}

#[test]
fn what_has_no_effect_says_why() {
    for name in ["colour", "256", "!175,67", "tag:a,encap:x,1", ""] {
        assert_eq!(size(name, "1", 4), Err(OptionError::Unknown), "{name}");
    }
    for name in ["53", "tag:known,54", "tag:known,encap:53,1"] {
        assert_eq!(size(name, "1", 4), Err(OptionError::Reserved), "{name}");
    }
    let long = "x".repeat(250);
    for (name, value) in [
        ("mtu", "70000"),
        ("T1", "99999999w"),
        ("router", "::1"),
        ("67", "\"a"),
        ("121", "10.0.0.0/8"),
        ("tag:known,encap:175,1", &long),
    ] {
        assert!(matches!(size(name, value, 4), Err(OptionError::Value(_))), "{name} {value}");
    }
}

#[test]
fn no_value_causes_a_panic() {
    let pieces = ["", "\"", "\\", ",", " ", "#", ":", "é", "-", "9", "b", "w", ".", "/", "["];
    for name in ["3", "15", "26", "56", "58", "60", "119", "120", "121", "224"] {
        for number in 0..pieces.len().pow(3) {
            let value =
                [0, 1, 2].map(|place| pieces[number / pieces.len().pow(place) % pieces.len()]).concat();
            for version in [4, 6] {
                assert!(size(name, &value, version).unwrap_or(0) < 64, "{name} {value}");
            }
        }
    }
}
