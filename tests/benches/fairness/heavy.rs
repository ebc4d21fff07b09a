//! The heavy project: one member, within the default quotas.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use deuteron_tests::site::Site;
use deuteron_tests::{Api, Guest, Record, Value, json};
use reqwest::Method;

/// Has both projects' guests, and their routers' gateways.
pub const NODE: &str = "node1";
pub const TOKEN: &str = "member@heavy";
/// Each use lasts at least this long.
pub const SPELL: Duration = Duration::from_secs(15);

/// Runs a use, and says what it came to.
pub type Load<'a> = Box<dyn FnOnce() -> String + 'a>;

pub struct Heavy<'a> {
    pub site: &'a Site,
    pub api: Api,
    pub network: Record,
    pub subnet: Record,
    pub router: Record,
}

impl<'a> Heavy<'a> {
    pub fn on(site: &'a Site) -> Self {
        let api = site.api.with_token(TOKEN);
        let network = api.create("network", json!({}));
        let subnet = api.subnet(&network, "10.0.0.0/15", json!({}));
        let router =
            api.create("router", json!({"external_gateway_info": {"network_id": site.external.id()}}));
        api.add_interface(&router, &subnet);
        Self { site, api, network, subnet, router }
    }

    pub fn guest(&self, name: &str, fields: Value) -> Guest {
        self.site.boot(name, NODE, &self.api.port(&self.network, fields))
    }

    /// A port with as many addresses as it can have.
    pub fn large_port(&self) -> Value {
        json!({"network_id": self.network.id(), "fixed_ips": vec![json!({"subnet_id": self.subnet.id()}); 128]})
    }

    /// A request that the server may refuse. Returns the answer, unless it did.
    pub fn attempt(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        statuses: &mut Statuses,
    ) -> Option<Value> {
        let (status, answer) = self.api.request(method, path, body);
        assert!(![400, 404, 500].contains(&status), "{path}: {answer}");
        statuses.count(status);
        (status < 300).then_some(answer)
    }
}

/// How the server answered, so that a use which was refused does not pass for one that was borne.
#[derive(Default)]
pub struct Statuses(BTreeMap<u16, usize>);

impl Statuses {
    pub fn count(&mut self, status: u16) {
        *self.0.entry(status).or_default() += 1;
    }

    pub fn and(mut self, other: Self) -> Self {
        other.0.into_iter().for_each(|(status, count)| *self.0.entry(status).or_default() += count);
        self
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(status, count)| format!("{count} x {status}")).collect();
        f.write_str(&counts.join(", "))
    }
}

/// Runs `round` again and again, for the spell.
pub fn repeat(mut round: impl FnMut(&mut Statuses)) -> Statuses {
    let (start, mut statuses) = (Instant::now(), Statuses::default());
    while start.elapsed() < SPELL {
        round(&mut statuses);
    }
    statuses
}

/// The same from several clients at once.
pub fn repeat_by(clients: usize, round: impl Fn(&mut Statuses) + Sync) -> Statuses {
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..clients).map(|_| scope.spawn(|| repeat(&round))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).fold(Statuses::default(), Statuses::and)
    })
}

/// What the quiet project's figures are with no load.
pub fn nothing<'a>(_: &'a Heavy<'a>) -> Load<'a> {
    Box::new(|| {
        std::thread::sleep(SPELL);
        "no load".into()
    })
}
