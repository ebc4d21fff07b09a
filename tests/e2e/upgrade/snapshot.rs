//! What the API shows of a cloud, and how a later reading differs from it.

use std::collections::BTreeMap;

use deuteron_tests::{Api, Value};

/// Every value in the answers, by where it is, such as `/v2.0/ports/ports/ID/fixed_ips/0/subnet_id`.
#[derive(Clone)]
pub struct Snapshot(BTreeMap<String, Value>);

impl Snapshot {
    pub fn read(api: &Api, paths: &[String]) -> Self {
        let mut snapshot = Self(BTreeMap::new());
        for path in paths {
            let answer = api.get(path);
            let is_empty =
                answer.as_object().unwrap().values().all(|it| it.as_array().is_some_and(Vec::is_empty));
            assert!(!is_empty, "{path} shows nothing");
            snapshot.add(path.clone(), answer);
        }
        snapshot
    }

    /// A list also gets an entry for its length, so that a record too many shows.
    fn add(&mut self, place: String, value: Value) {
        match value {
            Value::Object(fields) => {
                fields.into_iter().for_each(|(name, it)| self.add(format!("{place}/{name}"), it))
            }
            Value::Array(items) => {
                self.0.insert(format!("{place}/#"), items.len().into());
                for (index, item) in items.into_iter().enumerate() {
                    let key = item["id"].as_str().map_or(index.to_string(), String::from);
                    self.add(format!("{place}/{key}"), item);
                }
            }
            scalar => drop(self.0.insert(place, scalar)),
        }
    }

    /// Leaves out a field of the agents, wherever they are listed.
    pub fn without_agent_field(mut self, field: &str) -> Self {
        let is_it = |place: &str| {
            let steps = Vec::from_iter(place.split('/'));
            steps.windows(3).any(|steps| steps[0] == "agents" && steps[2] == field)
        };
        let before = self.0.len();
        self.0.retain(|place, _| !is_it(place));
        assert!(self.0.len() < before, "no agent has the field {field}");
        self
    }

    /// Sets `field` in each record that has this key and value.
    pub fn with(mut self, having: (&str, &str), field: &str, value: &str) -> Self {
        self.0.extend(self.places(having, field).into_iter().map(|place| (place, value.into())));
        self
    }

    /// Leaves it out of them.
    pub fn without(mut self, having: (&str, &str), field: &str) -> Self {
        self.places(having, field).iter().for_each(|place| drop(self.0.remove(place)));
        self
    }

    fn places(&self, (key, wanted): (&str, &str), field: &str) -> Vec<String> {
        let chosen = self.0.iter().filter(|(_, value)| *value == wanted);
        let places = Vec::from_iter(
            chosen.filter_map(|(place, _)| Some(format!("{}{field}", place.strip_suffix(key)?))),
        );
        assert!(!places.is_empty(), "no record has the {key} {wanted}");
        places
    }

    /// The values that `later` lacks or has changed. It may have further fields.
    pub fn differences(&self, later: &Self) -> Vec<String> {
        let changed = self.0.iter().filter(|&(place, value)| later.0.get(place) != Some(value));
        let now = |place| later.0.get(place).map_or("missing".into(), Value::to_string);
        changed.map(|(place, value)| format!("{place} was {value}, and is {}", now(place))).collect()
    }
}
