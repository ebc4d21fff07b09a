//! Ethernet addresses.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a MAC address is six bytes in hexadecimal, such as fa:16:3e:00:00:01")]
pub struct MacError;

impl Mac {
    pub const ZERO: Self = Self([0; 6]);
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// The low 48 bits of `number`.
    pub const fn from_number(number: u128) -> Self {
        let [.., a, b, c, d, e, f] = number.to_be_bytes();
        Self([a, b, c, d, e, f])
    }

    pub fn is_multicast(self) -> bool {
        self.0[0] & 1 == 1
    }

    /// The address that SLAAC gives this interface in the /64 of `prefix` (modified EUI-64).
    pub fn slaac_address(self, prefix: Ipv6Addr) -> Ipv6Addr {
        let [a, b, c, d, e, f] = self.0;
        let mut octets = prefix.octets();
        octets[8..].copy_from_slice(&[a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
        octets.into()
    }

    pub fn link_local(self) -> Ipv6Addr {
        self.slaac_address(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0))
    }

    /// The inverse of [`Self::link_local`].
    pub fn of_link_local(address: IpAddr) -> Option<Self> {
        let IpAddr::V6(address) = address else { return None };
        let [.., a, b, c, _, _, d, e, f] = address.octets();
        Some(Self([a ^ 2, b, c, d, e, f])).filter(|mac| mac.link_local() == address)
    }

    /// The MACs that share its first three bytes, and the fourth unless that is zero.
    pub fn range_as_base(self) -> std::ops::RangeInclusive<u128> {
        let varying = if self.0[3] == 0 { 0xff_ffff } else { 0xffff };
        u128::from(self) & !varying..=u128::from(self) | varying
    }
}

impl From<Mac> for u128 {
    fn from(mac: Mac) -> Self {
        mac.0.iter().fold(0, |number, &byte| number << 8 | Self::from(byte))
    }
}

impl FromStr for Mac {
    type Err = MacError;

    /// Takes groups of two, four, six or twelve digits, divided by `:`, `-` or `.`.
    fn from_str(text: &str) -> Result<Self, MacError> {
        let groups: Vec<&str> = text.split([':', '-', '.']).collect();
        let digits = match groups.len() {
            count @ (1 | 2 | 3 | 6) => 12 / count,
            _ => return Err(MacError),
        };
        let shortest = if digits <= 4 { 1 } else { digits };
        groups
            .iter()
            .try_fold(0, |number, group| {
                let is_hex = group.bytes().all(|byte| byte.is_ascii_hexdigit());
                let value = u128::from_str_radix(group, 16).ok()?;
                (is_hex && (shortest..=digits).contains(&group.len()))
                    .then_some(number << (4 * digits) | value)
            })
            .map(Self::from_number)
            .ok_or(MacError)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl fmt::Debug for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Serialize for Mac {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Mac {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_reads_the_same() {
        for text in ["FA:16:3E:0A:BB:CC", "fa-16-3e-a-bb-cc", "fa16.3e0a.bbcc", "fa163e0abbcc"] {
            assert_eq!(text.parse::<Mac>().unwrap().to_string(), "fa:16:3e:0a:bb:cc");
        }
        for text in ["", "fa:16:3e:0a:bb", "fa:16:3e:0a:bb:ccc", "fa:16:3e:0a:bb:+c", "fa163e"] {
            assert_eq!(text.parse::<Mac>(), Err(MacError), "{text}");
        }
    }

    #[test]
    fn link_local_flips_the_universal_bit() {
        let mac: Mac = "fa:16:3e:01:02:03".parse().unwrap();
        assert_eq!(mac.link_local().to_string(), "fe80::f816:3eff:fe01:203");
        assert_eq!(Mac::of_link_local(mac.link_local().into()), Some(mac));
        assert_eq!(Mac::of_link_local("fe80::1".parse().unwrap()), None);
    }
}
