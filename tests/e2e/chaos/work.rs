//! Clients that make, change and delete records through any server, and read them back through another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use deuteron_tests::{Api, Value, json, wait_for};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use reqwest::Method;
use reqwest::blocking::Client;

use super::ledger::{Entry, allotment};
use super::tenants::Tenants;
use super::{NODES, Stage};

/// All workers share it, and keep running into its quotas.
const PROJECT: &str = "green";
const QUOTAS: [(&str, usize); 2] = [("network", 5), ("port", 12)];
/// A port of this name has an interface on every node, and is never deleted.
const PLUGGED: &str = "plugged";
const CLIENT_PATIENCE: Duration = Duration::from_millis(1500);
const PAUSE: Duration = Duration::from_millis(100);
const NO_ANSWER: u16 = 0;

/// As an administrator who soon gives up.
pub fn call(api: &Api, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
    static CLIENT: LazyLock<Client> =
        LazyLock::new(|| deuteron_lab::plain_http().timeout(CLIENT_PATIENCE).build().unwrap());
    let request = CLIENT.request(method, format!("{}/v2.0/{path}", api.url));
    let request = if let Some(body) = body { request.json(&body) } else { request };
    let answer = request.send().and_then(|answer| Ok((answer.status().as_u16(), answer.bytes()?)));
    answer.map_or((NO_ANSWER, Value::Null), |(status, body)| {
        (status, serde_json::from_slice(&body).unwrap_or_default())
    })
}

pub struct Commons {
    /// The tenants' own, so that the work changes the flows that carry their traffic.
    networks: Vec<String>,
    /// The kind and allotment of each record that was acknowledged, until its deletion is asked for.
    held: Mutex<BTreeMap<String, (&'static str, String)>>,
    /// How often each status came.
    pub answers: Mutex<BTreeMap<u16, u32>>,
}

impl Commons {
    pub fn new(stage: &Stage, tenants: &Tenants) -> Self {
        let quota = json!({"quota": BTreeMap::from(QUOTAS)});
        assert_eq!(
            stage.lab.api.request(Method::PUT, &format!("/v2.0/quotas/{PROJECT}"), Some(quota)).0,
            200
        );
        let networks = tenants.networks.iter().map(|network| network.id().into()).collect();
        Self { networks, held: Mutex::default(), answers: Mutex::default() }
    }

    fn hold(&self, kind: &'static str, record: &Value) {
        let mut held = self.held.lock().unwrap();
        held.insert(record["name"].to_string(), (kind, allotment(record)));
        check_shares(kind, held.values().filter(|it| it.0 == kind).map(|it| it.1.clone()).collect());
    }
}

fn check_shares(kind: &str, allotments: Vec<String>) {
    assert!(allotments.len() <= BTreeMap::from(QUOTAS)[kind], "past the quota: {allotments:?}");
    assert_eq!(BTreeSet::from_iter(&allotments).len(), allotments.len(), "given twice: {allotments:?}");
}

pub struct Worker<'a> {
    apis: &'a [Api],
    commons: &'a Commons,
    random: StdRng,
    number: u64,
    steps: u32,
    ledger: BTreeMap<&'static str, Vec<Entry>>,
    pub acknowledged: u32,
}

impl<'a> Worker<'a> {
    pub fn new(stage: &'a Stage, commons: &'a Commons, seed: u64, number: u64) -> Self {
        let name = format!("{PLUGGED}{number}");
        let network = &commons.networks[number as usize % 2];
        let port =
            stage.lab.api.create("port", json!({"name": name, "project_id": PROJECT, "network_id": network}));
        for node in NODES {
            let plug = format!("type=internal external_ids:iface-id={}", port.id());
            stage.lab.exec(node, &format!("ovs-vsctl add-port br-int {name} -- set interface {name} {plug}"));
        }
        let ledger = [("network", vec![]), ("port", vec![Entry { name, ..Entry::default() }])].into();
        let random = StdRng::seed_from_u64(seed ^ ((number + 1) << 32));
        let mut worker =
            Self { apis: &stage.apis, commons, random, number, steps: 0, ledger, acknowledged: 0 };
        worker.audit_at_rest(&stage.lab.api);
        worker
    }

    pub fn step(&mut self) {
        self.steps += 1;
        let [writer, reader] = [(); 2].map(|()| self.apis.choose(&mut self.random).unwrap());
        let kind = *["network", "port", "port"].choose(&mut self.random).unwrap();
        let entries = self.ledger[kind].iter().enumerate();
        let chosen = entries.filter(|(_, entry)| entry.id().is_some()).choose(&mut self.random);
        let chosen = chosen.map(|(index, entry)| (index, entry.name.starts_with(PLUGGED)));
        let (status, answer) = match (self.random.random_range(0..10), chosen) {
            (0..4, _) | (_, None) => self.create(writer, kind),
            (4..7, Some((index, false))) => self.delete(writer, kind, index),
            (_, Some((index, _))) => self.update(writer, kind, index),
        };
        let is_refusal = status == 409 && answer["NeutronError"]["type"] == "OverQuota";
        assert!(is_refusal || [NO_ANSWER, 200, 201, 204, 404, 503].contains(&status), "{status}: {answer}");
        self.acknowledged += u32::from((200..300).contains(&status));
        *self.commons.answers.lock().unwrap().entry(status).or_default() += 1;
        if let (200, listing) = call(reader, Method::GET, &format!("{kind}s?project_id={PROJECT}"), None) {
            self.audit(kind, &listing);
        }
        std::thread::sleep(PAUSE);
    }

    fn fields(&mut self, kind: &str) -> Value {
        let mut fields = json!({"description": format!("step {}", self.steps), "admin_state_up": self.random.random_bool(0.8)});
        if kind == "port" {
            fields["binding:host_id"] = json!(NODES.choose(&mut self.random));
        }
        fields
    }

    fn create(&mut self, api: &Api, kind: &'static str) -> (u16, Value) {
        let (mut fields, name) = (self.fields(kind), format!("{}-{}", self.number, self.steps));
        (fields["name"], fields["project_id"]) = (json!(name), json!(PROJECT));
        if kind == "port" {
            fields["network_id"] = json!(self.commons.networks.choose(&mut self.random));
        }
        let (status, answer) = call(api, Method::POST, &format!("{kind}s"), Some(json!({kind: fields})));
        assert_ne!(status, 404, "{answer}");
        let known = answer.get(kind).cloned();
        known.iter().for_each(|record| self.commons.hold(kind, record));
        // What was refused must never be seen.
        let entry = Entry { name, known, is_deleted: status == 409, ..Entry::default() };
        self.ledger.get_mut(kind).unwrap().push(entry);
        (status, answer)
    }

    fn update(&mut self, api: &Api, kind: &str, index: usize) -> (u16, Value) {
        let fields = self.fields(kind);
        let entry = &mut self.ledger.get_mut(kind).unwrap()[index];
        let path = format!("{kind}s/{}", entry.id().unwrap());
        let (status, answer) = call(api, Method::PUT, &path, Some(json!({kind: fields})));
        entry.unanswered.push(fields);
        if [200, 404].contains(&status) {
            entry.check(answer.get(kind));
            entry.unanswered.pop();
        }
        (status, answer)
    }

    fn delete(&mut self, api: &Api, kind: &str, index: usize) -> (u16, Value) {
        let entry = &mut self.ledger.get_mut(kind).unwrap()[index];
        self.commons.held.lock().unwrap().remove(&json!(entry.name).to_string());
        let (status, answer) = call(api, Method::DELETE, &format!("{kind}s/{}", entry.id().unwrap()), None);
        entry.may_be_deleted |= status != 404;
        if [204, 404].contains(&status) {
            entry.check(None);
        }
        (status, answer)
    }

    fn audit(&mut self, kind: &str, listing: &Value) {
        let records = listing[format!("{kind}s")].as_array().unwrap();
        check_shares(kind, records.iter().map(allotment).collect());
        for entry in self.ledger.get_mut(kind).unwrap() {
            entry.check(records.iter().find(|record| record["name"] == entry.name));
        }
    }

    pub fn audit_at_rest(&mut self, api: &Api) {
        for (kind, _) in QUOTAS {
            self.audit(kind, &api.get(&format!("/v2.0/{kind}s?project_id={PROJECT}")));
        }
    }
}

/// Every agent is alive, every binding holds, and just the enabled ports with an interface are `ACTIVE`.
pub fn wait_for_true_statuses(api: &Api, tenants: &Tenants) {
    let untrue = || {
        let is_true = |port: &deuteron_tests::Record| {
            let is_plugged = port.text("name").starts_with(PLUGGED)
                || tenants.guests.iter().flatten().any(|guest| guest.port.id() == port.id());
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
