//! Releases of Open vSwitch.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// The first that flushes connections by address over OpenFlow, as moving a floating IP needs.
    pub const OLDEST: Self = Self(3, 1, 0);

    /// Whether its userspace datapath lacks the fix "dpif-netdev: Fix dpif_netdev_flow_put".
    pub fn leaves_stale_flows(self) -> bool {
        self < Self(3, 1, 3) || self == Self(3, 2, 0)
    }

    /// Reads `ovs-vswitchd (Open vSwitch) 3.1.0`. Vendors add to the number.
    pub fn in_banner(banner: &str) -> Option<Self> {
        let word = banner.lines().next()?.rsplit_once(") ")?.1;
        let mut numbers = word.split(|c: char| !c.is_ascii_digit()).map(|digits| digits.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn banners_are_read_with_their_vendors_additions() {
        let read = |rest| Version::in_banner(&format!("ovs-vswitchd (Open vSwitch) {rest}"));
        assert_eq!(read("3.1.0\n"), Some(Version(3, 1, 0)));
        assert_eq!(read("3.3.4-71.el9fdp\nDPDK 23.11.3\n"), Some(Version(3, 3, 4)));
        assert_eq!(read("4.0"), Some(Version(4, 0, 0)));
        assert_eq!(read("unknown"), None);
        assert!(read("2.17.12").is_some_and(|version| version < Version::OLDEST));
    }
}
