//! The routes under `/deuteron/v1`, and the web page's files.

mod doctor;
mod error;
mod fan_out;
mod health;
mod ofctl;
mod page;
mod topology;
mod trace;
mod trace_queue;

use deuteron_ofcontroller::Operator;
use deuteron_server::{GuardedRoutes, Server};

use crate::Features;
use crate::doctor::live::Doctor;

/// The state of the routes that read switches.
#[derive(Clone)]
struct Backend {
    operator: Operator,
    features: Features,
}

pub fn all(operator: Operator, features: Features, server: &Server) -> GuardedRoutes {
    let doctor = Doctor::new(server, operator.clone(), features);
    let (backend, leases) = (Backend { operator, features }, server.feed().duties);
    let for_operators = ofctl::routes(&leases).merge(doctor::routes(doctor.clone(), &leases));
    GuardedRoutes::from(for_operators.with_state(backend.clone()))
        .with(topology::RULE, topology::routes(features, server.feed()))
        .with(topology::RULE, health::routes(backend.clone(), doctor, server))
        .with(trace::RULE, trace::routes(backend, server))
        .with_public(page::routes(server))
}
