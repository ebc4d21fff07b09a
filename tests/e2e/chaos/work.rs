//! Clients that make, change and delete records through any server, and read them back through another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use deuteron_tests::{Api, Record, Value, json, merged, wait_for};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use reqwest::Method;
use reqwest::blocking::Client;

use super::kinds::{self, Fixture, Kind};
use super::ledger::Entry;
use super::tenants::{self, Tenants};
use super::{Cluster, NODES, features};

/// All workers share it, and keep running into its quotas.
const PROJECT: &str = "green";
const QUOTAS: [(&str, usize); 2] = [("network", 5), ("port", 12)];
/// A port of this name has an interface wherever it is bound, and is never deleted.
const PLUGGED: &str = "plugged";
const CLIENT_TIMEOUT: Duration = Duration::from_millis(1500);
const PAUSE: Duration = Duration::from_millis(100);
/// Of the ports that follow from a step's number.
const FIRST_NUMBER: u32 = 1000;
const NO_ANSWER: u16 = 0;

/// As an administrator who soon gives up.
pub fn call(api: &Api, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
    static CLIENT: LazyLock<Client> =
        LazyLock::new(|| deuteron_lab::plain_http().timeout(CLIENT_TIMEOUT).build().unwrap());
    let request = CLIENT.request(method, format!("{}/v2.0/{path}", api.url));
    let request = if let Some(body) = body { request.json(&body) } else { request };
    let answer = request.send().and_then(|answer| Ok((answer.status().as_u16(), answer.bytes()?)));
    answer.map_or((NO_ANSWER, Value::Null), |(status, body)| {
        (status, serde_json::from_slice(&body).unwrap_or_default())
    })
}

pub struct Shared {
    /// The tenants' own, so that the work changes the flows that carry their traffic.
    networks: Vec<String>,
    external: Record,
    /// By collection and name, the allocation of each acknowledged record, until its deletion is asked for.
    held: Mutex<BTreeMap<String, BTreeMap<String, String>>>,
    /// How often each status came.
    pub answers: Mutex<BTreeMap<u16, u32>>,
}

impl Shared {
    pub fn new(cluster: &Cluster, tenants: &Tenants) -> Self {
        let (api, quota) = (&cluster.lab.api, json!({"quota": BTreeMap::from(QUOTAS)}));
        assert_eq!(api.request(Method::PUT, &format!("/v2.0/quotas/{PROJECT}"), Some(quota)).0, 200);
        let networks = tenants.all.iter().map(|tenant| tenant.network.id().into()).collect();
        let external = api.create("network", json!({"router:external": true}));
        api.subnet(&external, "198.19.0.0/24", json!({"enable_dhcp": false}));
        Self { networks, external, held: Mutex::default(), answers: Mutex::default() }
    }

    fn hold(&self, kind: &Kind, record: &Value) {
        let Some(field) = kind.allocated else { return };
        let mut held = self.held.lock().unwrap();
        let held = held.entry(kind.path.clone()).or_default();
        held.insert(kind.name_of(record), record[field].to_string());
        check_allocations(kind, held.values().cloned().collect());
    }

    fn release(&self, kind: &Kind, name: &str) {
        self.held.lock().unwrap().entry(kind.path.clone()).or_default().remove(name);
    }
}

fn check_allocations(kind: &Kind, allocations: Vec<String>) {
    let quota = BTreeMap::from(QUOTAS).get(kind.name).copied();
    assert!(quota.is_none_or(|quota| allocations.len() <= quota), "past the quota: {allocations:?}");
    assert_eq!(BTreeSet::from_iter(&allocations).len(), allocations.len(), "given twice: {allocations:?}");
}

/// Other projects have networks and ports too, which count against no quota here.
fn listing_path(kind: &Kind) -> String {
    let has_quota = QUOTAS.iter().any(|quota| quota.0 == kind.name);
    if has_quota { format!("{}?project_id={PROJECT}", kind.path) } else { kind.path.clone() }
}

pub struct Worker<'a> {
    apis: &'a [Api],
    shared: &'a Shared,
    random: StdRng,
    number: u64,
    steps: u32,
    /// Networks and ports come first.
    kinds: Vec<Kind>,
    ledger: BTreeMap<&'static str, Vec<Entry>>,
    pub acknowledged: u32,
}

impl<'a> Worker<'a> {
    pub fn new(cluster: &'a Cluster, shared: &'a Shared, seed: u64, number: u64) -> Self {
        let (api, name, served) =
            (&cluster.lab.api, format!("{PLUGGED}{number}"), format!("{PLUGGED}{number}s"));
        let network = &shared.networks[number as usize % 2];
        let port = api.create("port", json!({"name": name, "project_id": PROJECT, "network_id": network}));
        let fixture = Fixture::create(api, &shared.external, &served, number as usize);
        let (served, of_features) = (&fixture.port, features::ALL.iter().flat_map(|kinds| kinds(&fixture)));
        for (port, nodes) in [(&port, &NODES[..]), (served, &[served.text("binding:host_id")])] {
            let (name, plug) =
                (port.text("name"), format!("type=internal external_ids:iface-id={}", port.id()));
            for node in nodes {
                cluster
                    .lab
                    .exec(node, &format!("ovs-vsctl add-port br-int {name} -- set interface {name} {plug}"));
            }
        }
        let kinds: Vec<_> = kinds::core(PROJECT).into_iter().chain(of_features).collect();
        let mut ledger: BTreeMap<_, _> = kinds.iter().map(|kind| (kind.name, vec![])).collect();
        ledger.insert("port", vec![Entry { name, ..Entry::default() }]);
        let random = StdRng::seed_from_u64(seed ^ ((number + 1) << 32));
        let mut worker =
            Self { apis: &cluster.apis, shared, random, number, steps: 0, kinds, ledger, acknowledged: 0 };
        worker.audit_at_rest(api);
        worker
    }

    pub fn step(&mut self) {
        self.steps += 1;
        let [writer, reader] = [(); 2].map(|()| self.apis.choose(&mut self.random).unwrap());
        // The features' many kinds take turns, so that a short run misses none.
        let feature = 2 + (self.steps as usize / 2 + 5 * self.number as usize) % (self.kinds.len() - 2);
        let core = *[0, 1, 1].choose(&mut self.random).unwrap();
        let kind = &self.kinds[if self.steps.is_multiple_of(2) { feature } else { core }].clone();
        let entries = self.ledger[kind.name].iter().enumerate();
        let chosen = entries.filter(|(_, entry)| entry.id().is_some()).choose(&mut self.random);
        let chosen = chosen.map(|(index, entry)| (index, entry.name.starts_with(PLUGGED)));
        let status = match (self.random.random_range(0..10), chosen) {
            (0..4, _) | (_, None) => self.create(writer, kind),
            (4..7, Some((index, false))) => self.delete(writer, kind, index),
            (_, Some((index, _))) => self.update(writer, kind, index),
        };
        self.acknowledged += u32::from((200..300).contains(&status));
        *self.shared.answers.lock().unwrap().entry(status).or_default() += 1;
        if let (200, listing) = call(reader, Method::GET, &listing_path(kind), None) {
            self.audit(kind, &listing);
        }
        std::thread::sleep(PAUSE);
    }

    fn fields(&mut self, kind: &Kind) -> Value {
        let value = |&field: &&'static str| {
            let value = match field {
                "description" => json!(format!("step {}", self.steps)),
                "binding:host_id" => json!(NODES.choose(&mut self.random)),
                _ => match &kind.range {
                    Some((name, range)) if *name == field => {
                        json!(range.start + self.steps % range.len() as u32)
                    }
                    _ => json!(self.random.random_bool(0.8)),
                },
            };
            (field, value)
        };
        kind.written.iter().map(value).collect()
    }

    fn create(&mut self, api: &Api, kind: &Kind) -> u16 {
        let mut fields = merged(kind.base.clone(), self.fields(kind));
        kind.numbered.iter().for_each(|field| fields[field] = json!(FIRST_NUMBER + self.steps));
        if kind.is_named {
            fields["name"] = json!(format!("{}-{}", self.number, self.steps));
        }
        if kind.name == "port" {
            fields["network_id"] = json!(self.shared.networks.choose(&mut self.random));
        }
        let (status, answer) = call(api, Method::POST, &kind.path, Some(json!({kind.name: fields})));
        let entries = self.ledger.get_mut(kind.name).unwrap();
        let has_rival = kind.is_contested && entries.iter().any(|entry| !entry.is_deleted);
        let is_refusal = status == 409 && (has_rival || answer["NeutronError"]["type"] == "OverQuota");
        assert!(is_refusal || [NO_ANSWER, 201, 503].contains(&status), "{}: {status}: {answer}", kind.name);
        let known = answer.get(kind.name).cloned();
        known.iter().for_each(|record| self.shared.hold(kind, record));
        // What was refused must never be seen.
        entries.push(Entry {
            name: kind.name_of(&fields),
            known,
            is_deleted: is_refusal,
            ..Entry::default()
        });
        status
    }

    fn update(&mut self, api: &Api, kind: &Kind, index: usize) -> u16 {
        let fields = self.fields(kind);
        let entry = &mut self.ledger.get_mut(kind.name).unwrap()[index];
        let path = format!("{}/{}", kind.path, entry.id().unwrap());
        let (status, answer) = call(api, Method::PUT, &path, Some(json!({kind.name: fields})));
        assert!([NO_ANSWER, 200, 404, 503].contains(&status), "{path}: {status}: {answer}");
        entry.unanswered.push(fields);
        if [200, 404].contains(&status) {
            entry.check(kind, answer.get(kind.name));
            entry.unanswered.pop();
        }
        status
    }

    fn delete(&mut self, api: &Api, kind: &Kind, index: usize) -> u16 {
        let entry = &mut self.ledger.get_mut(kind.name).unwrap()[index];
        self.shared.release(kind, &entry.name);
        let path = format!("{}/{}", kind.path, entry.id().unwrap());
        let (status, answer) = call(api, Method::DELETE, &path, None);
        let is_refusal = kind.deletion_error.is_some_and(|error| answer["NeutronError"]["type"] == error);
        assert!(is_refusal || [NO_ANSWER, 204, 404, 503].contains(&status), "{path}: {status}: {answer}");
        entry.may_be_deleted |= status != 404 && !is_refusal;
        if [204, 404].contains(&status) {
            entry.check(kind, None);
        }
        status
    }

    fn audit(&mut self, kind: &Kind, listing: &Value) {
        // The tenants' own records share their addresses.
        let mut records = Vec::from_iter(listing[kind.plural()].as_array().unwrap());
        records.retain(|record| tenants::NAMES.iter().all(|&name| record["project_id"] != name));
        if let Some(field) = kind.allocated {
            // A project's default firewall group has no ports.
            let allocations = records.iter().map(|record| record[field].to_string());
            check_allocations(kind, allocations.filter(|allocation| allocation != "[]").collect());
        }
        for entry in self.ledger.get_mut(kind.name).unwrap() {
            entry.check(kind, records.iter().copied().find(|record| kind.name_of(record) == entry.name));
        }
    }

    pub fn audit_at_rest(&mut self, api: &Api) {
        for kind in self.kinds.clone() {
            self.audit(&kind, &api.get(&format!("/v2.0/{}", listing_path(&kind))));
        }
    }
}

pub fn kinds_never_made(workers: &[Worker]) -> Vec<&'static str> {
    let is_made = |kind: &str| {
        workers.iter().flat_map(|worker| &worker.ledger[kind]).any(|entry| entry.known.is_some())
    };
    workers[0].ledger.keys().copied().filter(|kind| !is_made(kind)).collect()
}

/// Every agent is alive, every binding holds, and just the enabled ports with an interface are `ACTIVE`.
pub fn wait_for_true_statuses(api: &Api, tenants: &Tenants) {
    let untrue = || {
        let is_true = |port: &Record| {
            let is_plugged = port.text("name").starts_with(PLUGGED)
                || tenants.has_port(port)
                || port.text("device_owner").starts_with("network:");
            let status = if is_plugged && port["admin_state_up"] == true { "ACTIVE" } else { "DOWN" };
            port["binding:vif_type"] == "ovs" && port["status"] == status
        };
        let ports =
            api.list("port").into_iter().filter(|port| port["binding:host_id"] != "" && !is_true(port));
        let agents = api.list("agent").into_iter().filter(|agent| agent["alive"] != true);
        ports.chain(agents).map(|record| format!("{record:?}")).collect::<Vec<_>>()
    };
    wait_for(untrue, [""; 0]);
}
