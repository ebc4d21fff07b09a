//! Where the database is, in SQLAlchemy's spelling. Nothing here prints a password.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::tls_options::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DatabaseUrl {
    /// The file and its folder are created if they are missing.
    Sqlite(PathBuf),
    Postgres(Remote),
    /// Or MySQL, or a Galera cluster. Only a session can tell.
    MariaDb(Remote),
}

/// A database on a server. What is absent takes the driver's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<Password>,
    pub(crate) host: Option<String>,
    pub(crate) port: Option<u16>,
    /// For PostgreSQL, the socket's folder.
    pub(crate) socket: Option<String>,
    pub(crate) name: String,
    pub(crate) tls: Box<Tls>,
    connect_timeout: Option<Duration>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl DatabaseUrl {
    pub(crate) fn connect_timeout(&self) -> Duration {
        match self {
            Self::Sqlite(_) => CONNECT_TIMEOUT,
            Self::Postgres(remote) | Self::MariaDb(remote) => {
                remote.connect_timeout.unwrap_or(CONNECT_TIMEOUT)
            }
        }
    }
}

impl From<PathBuf> for DatabaseUrl {
    fn from(file: PathBuf) -> Self {
        Self::Sqlite(file)
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (product, remote) = match self {
            Self::Sqlite(file) => return file.display().fmt(f),
            Self::Postgres(remote) => ("PostgreSQL", remote),
            Self::MariaDb(remote) => ("MariaDB or MySQL", remote),
        };
        let location = remote.socket.as_deref().or(remote.host.as_deref()).unwrap_or("localhost");
        write!(f, "{} ({product} at {location}", remote.name)?;
        if let Some(port) = remote.port {
            write!(f, ", port {port}")?;
        }
        f.write_str(")")
    }
}

/// Errors quote no value: in a mistyped URL, any part may be the password.
impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let (scheme, rest) =
            url.split_once("://").ok_or("expected a URL such as postgresql://USER:PASSWORD@HOST/NAME")?;
        // What follows a plus names a Python driver.
        match scheme.split_once('+').map_or(scheme, |(product, _)| product) {
            "sqlite" => sqlite(rest).map(Self::Sqlite),
            "postgresql" | "postgres" => remote(rest, "host").map(Self::Postgres),
            "mysql" | "mariadb" => remote(rest, "unix_socket").map(Self::MariaDb),
            _ => Err("expected a URL that starts with sqlite, postgresql, mysql or mariadb".into()),
        }
    }
}

fn sqlite(rest: &str) -> Result<PathBuf, String> {
    let path = rest.strip_prefix('/').filter(|path| !matches!(*path, "" | ":memory:") && !path.contains('?'));
    let path = path.ok_or("expected sqlite:///RELATIVE/PATH or sqlite:////ABSOLUTE/PATH, with no options")?;
    Ok(path.into())
}

/// As in SQLAlchemy, and unlike in a web address, a password may hold a bare `/`, `?` or `#`.
fn remote(rest: &str, socket_option: &str) -> Result<Remote, String> {
    let (login, rest) = rest.split_once('@').unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    if rest.contains('@') || user.contains(['/', '?']) {
        return Err("write each @ as %40, except the one before the host".into());
    }
    let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
    let (address, name) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(parse_port(port)?)),
        _ => (address, None),
    };
    let mut remote = Remote {
        user: decode(user)?,
        password: decode(password)?.map(Password),
        host: decode(host.trim_start_matches('[').trim_end_matches(']'))?,
        port,
        name: decode(name)?.ok_or("expected the database's name after the host, as in HOST/NAME")?,
        ..Remote::default()
    };
    for (key, value) in form_urlencoded::parse(options.as_bytes()) {
        match (&*key, &*value) {
            (key, path) if key == socket_option && path.starts_with('/') => remote.socket = Some(path.into()),
            ("unix_socket", _) => {
                return Err(
                    "give a whole path: unix_socket=/FILE for MariaDB, host=/FOLDER for PostgreSQL".into()
                );
            }
            ("host", host) => remote.host = Some(host.into()),
            ("port", port) => remote.port = Some(parse_port(port)?),
            ("user", user) => remote.user = Some(user.into()),
            ("password", password) => remote.password = Some(Password(password.into())),
            ("connect_timeout", seconds) => {
                let seconds = seconds.parse().ok().filter(|seconds| (1..=60).contains(seconds));
                let seconds = seconds.ok_or("expected a connect_timeout from 1 to 60")?;
                remote.connect_timeout = Some(Duration::from_secs(seconds));
            }
            // The connection always carries the whole of UTF-8, which includes MariaDB's three-byte "utf8".
            ("charset" | "client_encoding", name) => {
                if !matches!(&*name.to_ascii_lowercase(), "utf8" | "utf-8" | "utf8mb3" | "utf8mb4") {
                    return Err(format!("text is always stored as UTF-8; take out {key}"));
                }
            }
            // DevStack's counter of statements, and a hint to PyMySQL: both concern Python alone.
            ("plugin", "dbcounter") | ("binary_prefix", _) => {}
            (key, value) if key.starts_with("ssl") => remote.tls.set(key, value)?,
            (key, _) => return Err(format!("this version cannot honour the option {key}; take it out")),
        }
    }
    Ok(remote)
}

fn parse_port(text: &str) -> Result<u16, &'static str> {
    text.parse().ok().filter(|&port| port > 0).ok_or("expected a port from 1 to 65535")
}

fn decode(part: &str) -> Result<Option<String>, &'static str> {
    let text = percent_decode_str(part).decode_utf8().map_err(|_| "a percent-escape is not UTF-8")?;
    Ok((!text.is_empty()).then(|| text.into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sqlalchemys_spellings_are_read_and_shown_without_the_password() {
        for (text, password, shown) in [
            (
                "mysql+pymysql://u:hidden@db/neutron?charset=utf8",
                "hidden",
                "neutron (MariaDB or MySQL at db)",
            ),
            (
                "mariadb://u:hidden%40%25@/n?unix_socket=%2Frun/s",
                "hidden@%",
                "n (MariaDB or MySQL at /run/s)",
            ),
            ("postgresql+psycopg2://u:hidden/?#:+@[::1]:6/n", "hidden/?#:+", "n (PostgreSQL at ::1, port 6)"),
            ("postgres://[::1]/n?user=u&password=hidden&sslmode=disable", "hidden", "n (PostgreSQL at ::1)"),
            (
                "postgresql://u:hidden@/a%20b?host=/run&connect_timeout=9",
                "hidden",
                "a b (PostgreSQL at /run)",
            ),
        ] {
            let url: DatabaseUrl = text.parse().unwrap();
            assert_eq!(url.to_string(), shown);
            assert!(!format!("{url:?}").contains("hidden"));
            let (DatabaseUrl::Postgres(remote) | DatabaseUrl::MariaDb(remote)) = url else {
                panic!("{text}")
            };
            assert_eq!((&*remote.user.unwrap(), &*remote.password.unwrap().0), ("u", password));
        }
        assert_eq!("sqlite+pysqlite:////a/b".parse(), Ok(DatabaseUrl::Sqlite("/a/b".into())));
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_with_the_reason() {
        for (text, reason) in [
            ("u:hidden@db/n", "expected a URL"),
            ("oracle://u:hidden@db/n", "starts with sqlite"),
            ("sqlite:///:memory:", "RELATIVE/PATH"),
            ("mysql://u:hidden@db", "database's name"),
            ("mysql://u:a@hidden@db/n", "%40"),
            ("mysql://u:hidden/n", "expected a port"),
            ("mysql://u:hidden%ff@db/n", "not UTF-8"),
            ("mysql://u:hidden@db/n?ssl_cipher=a", "the option ssl_cipher"),
            ("mysql://u:hidden@db/n?charset=latin1", "take out charset"),
            ("mysql://db/n?passwd=hidden", "the option passwd"),
            ("postgresql://u:hidden@db/n?sslmode=maybe", "expected an sslmode"),
            ("postgresql://u:hidden@db/n?unix_socket=/s", "host=/FOLDER"),
            ("postgresql://u:hidden@db/n?connect_timeout=0", "from 1 to 60"),
        ] {
            let error = text.parse::<DatabaseUrl>().unwrap_err();
            assert!(error.contains(reason) && !error.contains("hidden"), "{text}: {error}");
        }
    }
}
