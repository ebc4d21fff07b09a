//! Which of a lab's servers programs which node.

use std::collections::BTreeMap;

use crate::{Api, Lab, wait_until};

/// A client of each server.
pub fn apis(lab: &Lab) -> Vec<Api> {
    lab.parts.servers().iter().map(|server| Api::new(server.url())).collect()
}

/// The URL of the server that programs each node, as one of them sees it.
pub fn holders(api: &Api) -> BTreeMap<String, String> {
    let switches = api.get("/deuteron/v1/switches")["switches"].take();
    let programmed =
        switches.as_array().unwrap().iter().filter(|it| it["bridge"] == "br-int" && it["in_sync"] == true);
    let holder = |switch: &serde_json::Value| switch["server"].as_str().unwrap_or(&api.url).to_owned();
    programmed.map(|switch| (switch["node"].as_str().unwrap().to_owned(), holder(switch))).collect()
}

/// The index of the server that programs a node, once all agree.
pub fn holder_of(node: &str, apis: &[Api]) -> usize {
    let mut found = None;
    wait_until("the servers agree", || {
        let views: Vec<_> = apis.iter().map(|api| holders(api).remove(node)).collect();
        found = apis.iter().position(|api| views.iter().all(|view| view.as_ref() == Some(&api.url)));
        found.is_some()
    });
    found.unwrap()
}
