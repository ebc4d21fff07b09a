//! Which versions of the protocol a peer speaks, and which one two peers use.
//!
//! Both sides state theirs in the headers of the WebSocket handshake, which version 1 ignores.

use std::fmt;
use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16);

impl Version {
    /// The first release. It states no version, and closes the connection on a message that it cannot decode.
    pub const V1: Self = Self(1);
    /// It skips the messages that it does not know, and its reports may list the ports of features.
    pub const V2: Self = Self(2);
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What one side says about itself when it connects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub versions: RangeInclusive<Version>,
    /// The version of the software, for people to read. Version 1 does not state it.
    pub release: Option<String>,
}

/// Both ends log it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    #[error("the header {} must be a range of versions such as 1-2", Hello::VERSIONS_HEADER)]
    Malformed,
    #[error("the agent speaks {agent}, and the server speaks {server}; upgrade the agent")]
    AgentTooOld { agent: Hello, server: Hello },
    #[error("the agent speaks {agent}, and the server speaks {server}; upgrade the server")]
    ServerTooOld { agent: Hello, server: Hello },
}

impl Hello {
    const VERSIONS_HEADER: &str = "deuteron-protocol";
    const RELEASE_HEADER: &str = "deuteron-release";
    const MAX_RELEASE_CHARS: usize = 64;

    pub fn of_server() -> Self {
        Self::own(Version::V1..=Version::V2)
    }

    /// A server of version 1 tags VLANs on the physical bridges, which this agent no longer makes secure. So its
    /// flows could leak frames untagged, and it must get no report.
    pub fn of_agent() -> Self {
        Self::own(Version::V2..=Version::V2)
    }

    fn own(versions: RangeInclusive<Version>) -> Self {
        Self { versions, release: Some(env!("CARGO_PKG_VERSION").into()) }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let versions = format!("{}-{}", self.versions.start(), self.versions.end());
        let release = self.release.clone().map(|release| (Self::RELEASE_HEADER, release));
        [(Self::VERSIONS_HEADER, versions)].into_iter().chain(release)
    }

    /// `header` looks up a header of the peer's request or response.
    pub fn from_headers<'a>(header: impl Fn(&str) -> Option<&'a [u8]>) -> Result<Self, HandshakeError> {
        let versions = match header(Self::VERSIONS_HEADER) {
            Some(value) => parse_range(value).ok_or(HandshakeError::Malformed)?,
            None => Version::V1..=Version::V1,
        };
        let printable = |value: &[u8]| {
            let bytes = value.iter().filter(|byte| byte.is_ascii_graphic());
            bytes.take(Self::MAX_RELEASE_CHARS).map(|&byte| char::from(byte)).collect()
        };
        Ok(Self { versions, release: header(Self::RELEASE_HEADER).map(printable) })
    }
}

/// The highest version that both speak. Each side works it out for itself.
pub fn negotiate(agent: &Hello, server: &Hello) -> Result<Version, HandshakeError> {
    let highest = *agent.versions.end().min(server.versions.end());
    if highest < *server.versions.start() {
        Err(HandshakeError::AgentTooOld { agent: agent.clone(), server: server.clone() })
    } else if highest < *agent.versions.start() {
        Err(HandshakeError::ServerTooOld { agent: agent.clone(), server: server.clone() })
    } else {
        Ok(highest)
    }
}

fn parse_range(value: &[u8]) -> Option<RangeInclusive<Version>> {
    let (lowest, highest) = str::from_utf8(value).ok()?.split_once('-')?;
    let range = Version(lowest.parse().ok()?)..=Version(highest.parse().ok()?);
    (!range.is_empty()).then_some(range)
}

impl fmt::Display for Hello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.versions.start(), self.versions.end()) {
            (lowest, highest) if lowest == highest => write!(f, "protocol version {lowest}")?,
            (lowest, highest) => write!(f, "protocol versions {lowest} to {highest}")?,
        }
        self.release.iter().try_for_each(|release| write!(f, " (release {release})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stating(versions: Option<&str>) -> Result<Hello, HandshakeError> {
        Hello::from_headers(|name| versions.filter(|_| name == "deuteron-protocol").map(str::as_bytes))
    }

    #[test]
    fn the_highest_common_version_is_used_and_a_refusal_says_what_to_upgrade() {
        let outcome = |agent, server| {
            negotiate(&stating(agent).unwrap(), &stating(server).unwrap()).map_err(|error| error.to_string())
        };
        assert_eq!(outcome(None, Some("1-2")), Ok(Version::V1));
        assert_eq!(outcome(Some("1-2"), None), Ok(Version::V1));
        assert_eq!(outcome(Some("2-5"), Some("1-2")), Ok(Version::V2));
        assert_eq!(
            outcome(None, Some("2-3")).unwrap_err(),
            "the agent speaks protocol version 1, and the server speaks protocol versions 2 to 3; upgrade the agent"
        );
        assert_eq!(negotiate(&Hello::of_agent(), &Hello::of_server()), Ok(Version::V2));
        assert!(outcome(Some("3-4"), Some("1-2")).unwrap_err().ends_with("upgrade the server"));
    }

    #[test]
    fn headers_read_back_and_a_bad_range_is_refused() {
        let headers = Vec::from_iter(Hello::of_server().headers());
        let header = |name: &str| Some(headers.iter().find(|(key, _)| *key == name)?.1.as_bytes());
        assert_eq!(Hello::from_headers(header), Ok(Hello::of_server()));
        for versions in ["", "2", "3-2", "1-", "1-99999", "one-two"] {
            assert_eq!(stating(Some(versions)), Err(HandshakeError::Malformed), "{versions}");
        }
    }
}
