//! oslo.messaging's `transport_url`: `rabbit://USER:PASSWORD@HOST:PORT,USER:PASSWORD@HOST:PORT/VHOST`.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transport {
    /// The members of one cluster. There is at least one.
    pub brokers: Vec<Broker>,
    pub virtual_host: String,
    /// From the query. They stand for keys of `[oslo_messaging_rabbit]`.
    pub options: Vec<(String, String)>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Broker {
    /// An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// No error quotes the URL, which holds passwords.
impl FromStr for Transport {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let rest = url.strip_prefix("rabbit://").or_else(|| url.strip_prefix("kombu://"));
        let rest =
            rest.ok_or("only RabbitMQ is supported: expected rabbit://USER:PASSWORD@HOST:PORT/VHOST")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (brokers, path) = rest.split_once('/').unwrap_or((rest, ""));
        let brokers = brokers.split(',').filter(|broker| !broker.is_empty());
        let brokers: Vec<Broker> = brokers.map(str::parse).collect::<Result<_, _>>()?;
        let virtual_host = if path.is_empty() { "/".into() } else { decoded(path)? };
        if brokers.is_empty() {
            return Err("it names no host");
        }
        if virtual_host.len() > 255 {
            return Err("a virtual host can have at most 255 bytes");
        }
        Ok(Self {
            brokers,
            virtual_host,
            options: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        })
    }
}

impl FromStr for Broker {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const BAD_ADDRESS: &str = "expected HOST or HOST:PORT; in a password, write , / ? as %2C %2F %3F";
        let (login, address) = text.rsplit_once('@').unwrap_or(("guest:guest", text));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| BAD_ADDRESS)?),
            None => (address, 5672),
        };
        if host.is_empty() || host.contains(':') != (host.starts_with('[') && host.ends_with(']')) {
            return Err(BAD_ADDRESS);
        }
        Ok(Self { host: host.into(), port, user: decoded(user)?, password: decoded(password)? })
    }
}

fn decoded(text: &str) -> Result<String, &'static str> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "a percent-escape is not UTF-8")
}
