//! The routes under `/deuteron/v1`, and the web page's files.

mod capture;
mod doctor;
mod error;
mod fan_out;
mod health;
mod live_trace;
mod ofctl;
mod page;
mod recent;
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
    let tracer = trace::Tracer::new(backend.clone(), server);
    GuardedRoutes::from(for_operators.with_state(backend.clone()))
        .with(topology::RULE, topology::routes(features, server.feed()))
        .with(topology::RULE, health::routes(backend, doctor, server))
        .with(capture::RULE, capture::routes(server.captures(), server.feed().model))
        .with(live_trace::RULE, live_trace::routes(tracer.clone()))
        .with(trace::RULE, trace::routes(tracer))
        .with_public(page::routes(server))
}
