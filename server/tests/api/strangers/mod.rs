//! A member puts ids of every kind into every field, path and filter that the OpenAPI document has.
//!
//! `DEUTERON_SEED` picks other samples and orders. The tests in `exhaustive` take minutes.

mod document;
mod project;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use deuteron_topology::{Link, Model, RecordRef};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::harness::*;
use document::{Operation, with};
use project::{Made, Project, Request, Sample, recipe};

/// These differ between two equal requests.
const VOLATILE: [&str; 5] =
    ["created_at", "updated_at", "revision_number", "mac_address", "standard_attr_id"];
const TIMEOUT: Duration = Duration::from_secs(60);

struct World {
    cloud: Cloud,
    operations: Vec<Operation>,
    /// The admin's networks, which every project uses.
    common: Vec<(&'static str, String)>,
    stranger: Project,
    /// The stranger's records, with those that the server made for them.
    foreign: HashSet<Link>,
    foreign_ids: Vec<Sample>,
    random: StdRng,
    /// Of the pairs of a place and an id, one in this many is tried at random.
    one_in: u32,
    faults: BTreeSet<String>,
}

impl World {
    async fn new(one_in: u32) -> Self {
        let cloud = Cloud::start().await;
        let mut common = Vec::new();
        for (name, flag, cidr) in
            [("outside", "router:external", "198.51.0.0/16"), ("shared", "shared", "10.9.0.0/16")]
        {
            let network = cloud.create("network", json!({flag: true})).await;
            cloud.subnet(&network, cidr).await;
            common.push((name, id(&network).to_owned()));
        }
        let seed = std::env::var("DEUTERON_SEED").map_or(1, |seed| seed.parse().unwrap());
        let mut world = Self {
            operations: document::operations(&cloud).await,
            stranger: Project::new(&cloud, &common),
            cloud,
            common,
            foreign: HashSet::new(),
            foreign_ids: Vec::new(),
            random: StdRng::seed_from_u64(seed),
            one_in,
            faults: BTreeSet::new(),
        };
        let (stranger, records) = world.project().await;
        world.foreign_ids = stranger.samples(&world.model(), &records);
        world.foreign = records.into_iter().map(Link::from).collect();
        world.stranger = stranger;
        world
    }

    fn model(&self) -> Model {
        self.cloud.feed.model.borrow().clone()
    }

    async fn project(&self) -> (Project, Vec<RecordRef>) {
        let (before, mut project) = (self.model(), Project::new(&self.cloud, &self.common));
        project.build().await;
        let after = self.model();
        (project, after.changes_since(&before).filter(|it| it.before.is_none()).map(|it| it.record).collect())
    }

    fn some_of(&mut self, ids: &[Sample], is_wanted: impl Fn(&Sample) -> bool) -> Vec<String> {
        let chosen = ids.iter().filter(|it| self.random.random_ratio(1, self.one_in) || is_wanted(it));
        chosen.map(|it| it.id.clone()).collect()
    }

    /// The request must be answered, and leave the stranger's records unchanged and unnamed.
    async fn send(&mut self, client: &Client, request: &Request) -> Answer {
        let (before, Request { method, path, body }) = (self.model(), request);
        let answer = tokio::time::timeout(TIMEOUT, client.send(method, path, body)).await;
        let answer = answer.unwrap_or_else(|_| panic!("no answer to {method} {path} {body}"));
        let after = self.model();
        let mut faults =
            Vec::from_iter((answer.status >= 500).then(|| format!("fails with {}", answer.body)));
        for change in after.changes_since(&before) {
            if self.foreign.contains(&change.record.into()) {
                faults.push(format!("changes the stranger's {}", change.record));
            }
            if change.after.is_some_and(|it| it.any_links().iter().any(|link| self.foreign.contains(link))) {
                faults.push(format!("links {} to a record of the stranger's", change.record));
            }
        }
        self.faults.extend(faults.into_iter().map(|fault| format!("{method} {path} {body} {fault}")));
        answer
    }

    /// The answer without what is bound to differ. What the request did is taken back.
    async fn probe(&mut self, member: &Project, request: &Request, ids: &[String]) -> (u16, Value) {
        let known = self.model();
        let Answer { status, mut body, .. } = self.send(&member.client, request).await;
        let after = self.model();
        let made = after.changes_since(&known).filter(|it| it.before.is_none());
        let made = Vec::from_iter(made.map(|it| it.record.uuid.to_string()));
        if status < 300 {
            for undo in undoing(request, &body, &made, &after) {
                self.send(&member.client, &undo).await;
            }
        }
        blank(&mut body, &[ids, &made].concat());
        (status, body)
    }

    /// `build` must get the same answer for the stranger's ids as for ids that do not exist.
    async fn compare(
        &mut self,
        member: &Project,
        groups: Vec<Vec<String>>,
        build: impl Fn(&[String]) -> Request,
    ) {
        let Some(first) = groups.first() else { return };
        let missing = Vec::from_iter(first.iter().map(|_| Uuid::new_v4().to_string()));
        let expected = self.probe(member, &build(&missing), &missing).await;
        for ids in groups {
            let request = build(&ids);
            let found = self.probe(member, &request, &ids).await;
            if found != expected {
                let Request { method, path, body } = request;
                let ((status, answer), (usual, other)) = (&found, &expected);
                self.faults
                    .insert(format!("{method} {path} {body} gives {status} {answer}, not {usual} {other}"));
            }
            if is_unreadable(found.0, &found.1) {
                break;
            }
        }
    }

    /// Besides the random ones, those of the kinds that `name` hints at. An id with no hint gets all.
    fn ids_for(&mut self, name: &str) -> Vec<Vec<String>> {
        let fits = |it: &Sample| {
            it.kind
                .rsplit('_')
                .next()
                .is_some_and(|word| name.replace("tenant", "project").replace("ies", "y").contains(word))
        };
        let ids = self.foreign_ids.clone();
        let takes_any = name.ends_with("_id") && !ids.iter().any(fits);
        self.some_of(&ids, |it| takes_any || fits(it)).into_iter().map(|id| vec![id]).collect()
    }

    /// The fields of the operation that the request is one of. Bulk requests repeat the single ones'.
    fn fields_of(&self, request: &Request) -> Vec<String> {
        let steps = || request.path.split('/');
        let fits = |it: &&Operation| {
            it.method == request.method
                && it.path.split('/').count() == steps().count()
                && it
                    .path
                    .split('/')
                    .zip(steps())
                    .all(|(wanted, step)| wanted == step || wanted.starts_with('{'))
        };
        let key =
            request.body.as_object().and_then(|it| it.keys().next()).filter(|_| request.method == "POST");
        let fields = self.operations.iter().filter(fits).flat_map(|it| &it.fields);
        fields.filter(|it| key.is_none_or(|key| it.starts_with(&format!("/{key}/")))).cloned().collect()
    }

    async fn compare_fields(&mut self, member: &Project, request: &Request) {
        for field in self.fields_of(request) {
            let build =
                |ids: &[String]| Request { body: with(&request.body, &field, &ids[0]), ..request.clone() };
            let name = field.trim_end_matches("/0").rsplit('/').next().unwrap();
            let (before, ids) = (self.model(), self.ids_for(name));
            self.compare(member, ids, build).await;
            if self.model().changes_since(&before).next().is_some() {
                self.restore(member, request, &field).await;
            }
        }
    }

    /// After updates of one field.
    async fn restore(&mut self, member: &Project, request: &Request, field: &str) {
        let Some(Made { kind, shown, .. }) = member.made.iter().find(|it| it.path() == request.path) else {
            return;
        };
        let name = field.split('/').nth(2).unwrap();
        self.send(&member.client, &Request { body: json!({*kind: {name: shown[name]}}), ..request.clone() })
            .await;
    }

    fn requests(&self, member: &Project, is_wanted: impl Fn(&Operation) -> bool) -> Vec<Request> {
        self.operations.iter().filter(|it| is_wanted(it)).flat_map(|it| member.requests(it)).collect()
    }

    /// Repeats the requests, in their order, until each has succeeded or found its record gone.
    async fn remove(&mut self, client: &Client, mut requests: Vec<Request>) {
        while !requests.is_empty() {
            let mut refused = Vec::new();
            for request in &requests {
                let Answer { status, body, .. } = self.send(client, request).await;
                refused.extend((status >= 300 && status != 404).then(|| (request.clone(), body)));
            }
            if refused.len() == requests.len() {
                let describe = |(Request { path, .. }, body): (_, Value)| format!("{path} is pinned: {body}");
                return self.faults.extend(refused.into_iter().map(describe));
            }
            requests = refused.into_iter().map(|(request, _)| request).collect();
        }
    }

    /// Gives the project whatever records and values the server takes, with these ids in them.
    async fn fill_with_ids(&mut self, member: &mut Project, ids: &[Sample]) {
        for request in self.requests(member, |it| !it.fields.is_empty()) {
            let kind = member.made.iter().find(|it| it.creation.path == request.path).map(|it| it.kind);
            for field in self.fields_of(&request) {
                for id in self.some_of(ids, |_| false) {
                    let request = Request { body: with(&request.body, &field, &id), ..request.clone() };
                    let Answer { status, mut body, .. } = self.send(&member.client, &request).await;
                    if let Some(kind) = kind.filter(|_| status == 201) {
                        member.made.push(Made { kind, creation: request, shown: body[kind].take() });
                    } else if is_unreadable(status, &body) {
                        break;
                    }
                }
            }
        }
    }

    fn finish(self) {
        let first = Vec::from_iter(self.faults.iter().take(30).map(|fault| &**fault));
        assert!(first.is_empty(), "{} faults, such as:\n{}", self.faults.len(), first.join("\n"));
    }
}

/// What takes back a request that succeeded, and `made` these records. Updates are left to `restore`.
fn undoing(
    Request { method, path, .. }: &Request,
    answer: &Value,
    made: &[String],
    model: &Model,
) -> Vec<Request> {
    let deletion = |path: String| Request::new("DELETE", path, Value::Null);
    if let Some((record, _)) = path.split_once("/tags") {
        return vec![deletion(format!("{record}/tags"))];
    }
    let (kind, shown) = match answer.as_object().and_then(|it| it.iter().next()) {
        Some(created) if method == "POST" => created,
        Some(_) => return Vec::new(),
        // A pool's members were replaced.
        None => return made.iter().map(|id| deletion(format!("{path}/{id}"))).collect(),
    };
    project::removals(kind, &format!("{path}/{}", id(shown)), model)
}

/// Whether a field's parser refused the value. Parsers see no record, so every other UUID fares the same.
fn is_unreadable(status: u16, body: &Value) -> bool {
    status == 400
        && body["NeutronError"]["message"].as_str().is_some_and(|it| it.starts_with("Bad value for"))
}

fn blank(json: &mut Value, ids: &[String]) {
    match json {
        Value::String(text) if text.len() >= uuid::fmt::Hyphenated::LENGTH => {
            *text = ids.iter().fold(text.clone(), |text, id| text.replace(id, "ID"));
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| blank(item, ids));
            items.sort_by_cached_key(Value::to_string);
        }
        Value::Object(map) => {
            map.retain(|key, _| !VOLATILE.contains(&&**key));
            map.values_mut().for_each(|value| blank(value, ids));
        }
        _ => {}
    }
}

async fn fields_show_nothing(one_in: u32) {
    let mut world = World::new(one_in).await;
    let mut member = Project::new(&world.cloud, &world.common);
    // Each creation is varied at the point where it would succeed, so that no conflict hides a lookup.
    for (name, kind, sent) in recipe() {
        world.compare_fields(&member, &member.creation(kind, &sent)).await;
        member.add(name, kind, &sent).await;
    }
    for request in world.requests(&member, |it| !it.fields.is_empty()) {
        if request.method != "POST" || member.made.iter().all(|it| it.creation.path != request.path) {
            world.compare_fields(&member, &request).await;
        }
    }
    world.finish();
}

async fn paths_show_nothing(one_in: u32) {
    let mut world = World::new(one_in).await;
    let (member, _) = world.project().await;
    for operation in std::mem::take(&mut world.operations) {
        let request = member.requests(&operation).remove(0);
        for (place, _) in operation.path.split('/').enumerate().filter(|(_, step)| step.starts_with('{')) {
            let build = |ids: &[String]| {
                let mut steps = Vec::from_iter(request.path.split('/'));
                steps[place] = &ids[0];
                Request { path: steps.join("/"), ..request.clone() }
            };
            let ids = world.ids_for(operation.path.split('/').nth(place - 1).unwrap());
            world.compare(&member, ids, build).await;
        }
    }
    world.finish();
}

/// One project deletes in a random order, and its twin in the opposite, so each pair goes both ways.
async fn any_order_deletes_all(one_in: u32) {
    let mut world = World::new(one_in).await;
    let (random, mut members) = (world.random.clone(), Vec::new());
    for _ in 0..2 {
        let (mut member, records) = world.project().await;
        let ids = [member.samples(&world.model(), &records), world.foreign_ids.clone()].concat();
        world.random = random.clone();
        world.fill_with_ids(&mut member, &ids).await;
        members.push(member);
    }
    world.foreign.clear();
    let (stranger, removals) = (world.stranger.client.clone(), world.stranger.removals(&world.model()));
    world.remove(&stranger, removals).await;
    for (member, is_reversed) in members.into_iter().zip([false, true]) {
        let mut removals = member.removals(&world.model());
        removals.shuffle(&mut random.clone());
        if is_reversed {
            removals.reverse();
        }
        world.remove(&member.client, removals).await;
    }
    let model = world.model();
    let broken =
        model.iter().filter(|it| it.any_references().into_iter().any(|it| model.stored(it).is_none()));
    world.faults.extend(broken.map(|it| format!("{} has a broken reference", it.reference())));
    world.finish();
}

#[tokio::test]
async fn a_strangers_id_in_a_field_is_like_a_missing_one() {
    fields_show_nothing(200).await;
}

#[tokio::test]
async fn a_strangers_id_in_a_path_is_like_a_missing_one() {
    paths_show_nothing(50).await;
}

#[tokio::test]
async fn records_can_be_deleted_in_any_order_whatever_they_name() {
    any_order_deletes_all(80).await;
}

#[tokio::test]
async fn a_filter_finds_the_members_own_and_nothing_of_a_strangers() {
    let mut world = World::new(10).await;
    let (member, _) = world.project().await;
    for operation in std::mem::take(&mut world.operations).iter().filter(|it| it.method == "GET") {
        let request = member.requests(operation).remove(0);
        // The first list can make a project's default records.
        world.send(&member.client, &request).await;
        for (name, repeats) in &operation.parameters {
            let ids = if *repeats {
                vec![world.foreign_ids.iter().map(|it| it.id.clone()).collect()]
            } else {
                world.ids_for(&operation.path)
            };
            let prefix = if name == "fixed_ips" { "subnet_id=" } else { "" };
            let limit = if name == "marker" { "limit=1&" } else { "" };
            let build = |ids: &[String]| {
                let query = Vec::from_iter(ids.iter().map(|id| format!("{name}={prefix}{id}"))).join("&");
                Request { path: format!("{}?{limit}{query}", request.path), ..request.clone() }
            };
            world.compare(&member, ids, build).await;
            for Made { kind, creation, shown } in
                member.made.iter().filter(|it| it.creation.path == request.path)
            {
                let value = shown[name].as_str().or(creation.body[*kind][name].as_str());
                let Some(value) = value.filter(|it| Uuid::try_parse(it).is_ok()) else { continue };
                let found = world.send(&member.client, &build(&[value.into()])).await.body;
                assert!(found.to_string().contains(id(shown)), "{kind} is not found by its {name}");
            }
        }
    }
    world.finish();
}

/// New fields are tried by themselves, but a new collection needs a line in the recipe.
#[tokio::test]
async fn the_recipe_has_every_kind_that_a_member_can_create() {
    let mut world = World::new(1).await;
    let member = &world.stranger;
    let is_collection =
        |it: &Operation| world.operations.iter().any(|other| other.path == format!("{}/{{id}}", it.path));
    for operation in world.operations.iter().filter(|it| it.method == "POST" && is_collection(it)) {
        let is_made = |path: &String| member.made.iter().any(|it| it.creation.path == *path);
        if !member.requests(operation).iter().any(|it| is_made(&it.path)) {
            world.faults.insert(operation.path.clone());
        }
    }
    let for_admins = ["default-security-group-rules", "flavors", "service_profiles"];
    let others = crate::features::ALL.iter().flat_map(|it| it.other_collections).map(|&(_, path)| path);
    let without_ids =
        |path: &str| String::from_iter(path.split_inclusive('/').filter(|it| !it.starts_with(['{', '<'])));
    let left: BTreeSet<_> = for_admins.into_iter().chain(others).map(without_ids).collect();
    assert_eq!(BTreeSet::from_iter(world.faults.iter().map(|path| without_ids(path))), left);
}

mod exhaustive {
    #[tokio::test]
    async fn fields() {
        super::fields_show_nothing(1).await;
    }

    #[tokio::test]
    async fn paths() {
        super::paths_show_nothing(1).await;
    }

    #[tokio::test]
    async fn orders() {
        // Every success stays, so all pairs would take over ten minutes.
        super::any_order_deletes_all(5).await;
    }
}
