//! `deuteron trace`. That it agrees with the switches on random packets is for `differential` to show.

mod causes;
mod faults;
mod stories;
mod tenants;

use deuteron_tests::{Guest, Lab, Record, Value, json};

use crate::openstack_client;

/// Boots a guest on a new port of the same name.
#[track_caller]
fn guest(lab: &Lab, name: &str, node: &str, network: &Record, mut fields: Value) -> Guest {
    fields["name"] = name.into();
    lab.boot(name, node, &lab.api.port(network, fields))
}

fn in_group(group: &Record) -> Value {
    json!({"security_groups": [group.id()]})
}

/// Runs a trace both as text, which it prints, and as JSON.
#[track_caller]
fn trace(lab: &Lab, words: &str, code: i32) -> (String, Value) {
    let text = lab.deuteron(&format!("trace {words}")).exits(code);
    println!("$ deuteron trace {words}\n{text}");
    (text, lab.deuteron(&format!("trace {words} --json")).exits(code).parse().unwrap())
}

fn kinds(steps: &Value) -> String {
    let kinds: Vec<_> = steps.as_array().unwrap().iter().map(|step| step["kind"].as_str().unwrap()).collect();
    kinds.join(" ")
}

#[track_caller]
fn says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}"));
}

#[track_caller]
fn delivered(lab: &Lab, words: &str, phrases: &[&str]) -> Value {
    let (text, answer) = trace(lab, words, 0);
    says(&text, phrases);
    answer
}

/// Returns the loss.
#[track_caller]
fn dropped(lab: &Lab, words: &str, cause: &str, phrases: &[&str]) -> Value {
    let (text, mut answer) = trace(lab, words, 1);
    assert_eq!(answer["drop"]["cause"], cause, "{text}");
    says(&text, phrases);
    answer["drop"].take()
}

/// Gives the commands that the trace suggests to a real shell, and with it to the real programs.
#[track_caller]
fn follow_advice(lab: &Lab, loss: &Value) {
    let commands: Vec<_> =
        loss["commands"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
    assert!(!commands.is_empty(), "{loss}");
    openstack_client::run_script(lab, &commands.join("\n")).succeeds();
}

/// The trace names the cause, and its commands let the packet through.
#[track_caller]
fn fixed_by_advice(lab: &Lab, words: &str, cause: &str, phrases: &[&str]) {
    follow_advice(lab, &dropped(lab, words, cause, phrases));
    lab.deuteron(&format!("trace {words}")).succeeds();
}
