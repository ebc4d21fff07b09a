//! The features' routes, as each role and as a member of another project.

use serde_json::{Value, json};

use crate::features;
use crate::fixture::Kind;
use crate::harness::*;
use crate::roles::RoleCheck;
use crate::site::{PROJECT, Site, recipe};

#[tokio::test]
async fn every_route_as_each_role_and_as_a_stranger() {
    let cloud = Cloud::start().await;
    let (site, mut walk) = (Site::build(&cloud).await, RoleCheck::of(&cloud, PROJECT));
    for &Kind { name: kind, roles: [read, create, update, delete], .. } in features::kinds() {
        let (all, one, mut new) = (site.fill(collection(kind)), site.path(kind), site.sent(kind));
        new["project_id"] = PROJECT.into();
        walk.check("POST", &all, &json!({kind: new}), create).await;
        walk.check("GET", &one, &Value::Null, read).await;
        walk.check("PUT", &one, &json!({kind: {}}), update).await;
        walk.check("DELETE", &one, &Value::Null, delete).await;
        for (caller, outcome) in walk.callers.iter().zip(read.chars()) {
            let is_listed = caller.get(&all).await.body.to_string().contains(id(&site.records[kind]));
            assert_eq!(is_listed, outcome == 'y', "{all} with {read}");
        }
    }
    let known =
        Vec::from_iter(features::kinds().map(|it| (format!("{}/*", it.collection), site.path(it.name))));
    for feature in features::ALL.iter() {
        let body = if feature.route_body.is_null() { &json!({}) } else { &feature.route_body };
        for (route, outcomes) in feature.routes {
            let (method, pattern) = route.split_once(' ').unwrap();
            let path = known.iter().fold(pattern.to_owned(), |path, (any, one)| path.replace(any, one));
            let path = feature.route_examples.iter().fold(path, |path, (any, one)| path.replace(any, one));
            walk.check(method, &path.replace('*', PROJECT), body, outcomes).await;
        }
    }
    walk.finish();
}

#[tokio::test]
async fn a_stranger_cannot_build_on_a_projects_records() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    let stranger = cloud.member_of("stranger").with_header("x-roles", "manager,member,reader");
    let attempts = async {
        for (kind, sent) in recipe() {
            if format!("{} {sent}", collection(kind)).contains('<') {
                let (all, new) = (site.fill(collection(kind)), json!({kind: site.sent(kind)}));
                let Answer { status, body, .. } = stranger.send("POST", &all, new).await;
                assert_eq!(status, 404, "{kind}: {body}");
            }
        }
    };
    cloud.unchanged_by(attempts).await;
}
