//! Ranges of TCP or UDP ports.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Both ends are included. Its text is `80` or `8000:8080`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub fn one(port: u16) -> Self {
        Self { first: port, last: port }
    }

    pub fn single(self) -> Option<u16> {
        (self.first == self.last).then_some(self.first)
    }

    pub fn count(self) -> usize {
        (self.first..=self.last).len()
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The fewest values with masks that cover it: at most 30.
    pub fn masks(self) -> impl Iterator<Item = (u16, u16)> {
        let (mut next, end) = (u32::from(self.first), u32::from(self.last) + 1);
        std::iter::from_fn(move || {
            let size = 1 << end.checked_sub(next)?.checked_ilog2()?.min(next.trailing_zeros());
            next += size;
            Some(((next - size) as u16, !(size - 1) as u16))
        })
    }
}

impl FromStr for PortRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once(':').unwrap_or((text, text));
        match (first.parse(), last.parse()) {
            (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err("expected a port from 1 to 65535, or a range such as 8000:8080"),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.single() {
            Some(port) => port.fmt(f),
            None => write!(f, "{}:{}", self.first, self.last),
        }
    }
}

impl From<PortRange> for String {
    fn from(range: PortRange) -> Self {
        range.to_string()
    }
}

impl TryFrom<String> for PortRange {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_cover_exactly_their_range() {
        for (first, last) in [(0, 65535), (1, 65534), (22, 22), (1000, 1999), (65535, 65535), (9, 2)] {
            let masks: Vec<_> = PortRange { first, last }.masks().collect();
            assert!(masks.len() <= 30);
            for port in 0..=u16::MAX {
                let hits = masks.iter().filter(|&&(value, mask)| port & mask == value).count();
                assert_eq!(hits, usize::from((first..=last).contains(&port)), "{port} in {first}-{last}");
            }
        }
    }
}
