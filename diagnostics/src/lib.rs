//! Explains the cloud to people: [`trace`], [`capture`], [`explain`], [`doctor`], [`export`] and [`ofctl`], and the
//! routes under `/deuteron/v1` that serve them.

pub mod capture;
pub mod counters;
pub mod doctor;
pub mod explain;
pub mod export;
mod features;
pub mod health;
pub mod ofctl;
mod routes;
pub mod trace;

use std::net::IpAddr;

use deuteron_ofcontroller::Operator;
use deuteron_openflow::Action;
use deuteron_server::{GuardedRoutes, Server};
use deuteron_topology::{Appliance, Id, Kind, Model, Network, Port, RecordRef, Stored};

use counters::CountingFlows;
use doctor::{CloudState, Finding};
use explain::RegisterValue;
use export::GraphBuilder;
pub use features::ALL as FEATURES;
use health::Estate;
use trace::{
    ApplianceAction, Context, DropReport, Dropped, Event, Headers, PacketCopy, Recorder, Translation,
};

/// Lets `server` read statistics from the switches through `operator`, and returns the routes for it to serve.
pub fn attach(server: &Server, operator: Operator) -> GuardedRoutes {
    let reader = operator.clone();
    server.read_flow_counters_with(move |records| counters::sum(reader.clone(), FEATURES, records));
    routes::all(operator, FEATURES, server)
}

pub type Features = &'static [&'static dyn Feature];

/// What a feature adds to explanations, traces, the doctor and exports.
///
/// Its records, tables, register bits and drop reasons are already named everywhere, from its declarations
/// in the topology and the pipeline. Where a method returns an `Option`, the first feature that answers wins.
#[allow(unused_variables)]
pub trait Feature: Sync {
    /// The text `NAME=value` for register bits in which the feature keeps something of its own.
    fn explain_register(&self, value: &RegisterValue) -> Option<String> {
        None
    }

    /// The kinds of record that can be named as an end of a trace.
    fn endpoint_kinds(&self) -> &[Kind] {
        &[]
    }

    /// The port that stands for a record of one of those kinds.
    fn endpoint_port(&self, record: &Stored) -> Option<Id<Port>> {
        None
    }

    /// The record whose flows answer for this port, which is then never plugged.
    fn virtual_port_owner(&self, model: &Model, port: &Port) -> Option<RecordRef> {
        None
    }

    /// For a network that the feature made for its own use: what to call it, and the record that it serves.
    fn internal_network(&self, context: &Context, network: Id<Network>) -> Option<(&'static str, RecordRef)> {
        None
    }

    /// The port by which a packet from the outside address `source` enters the cloud on its way to `to`.
    fn entry_port<'s>(&self, context: &'s Context, to: &Port, source: IpAddr) -> Option<&'s Port> {
        None
    }

    /// Whether a packet that was sent to `port` may rightly be translated to `address`.
    fn redirects_to(&self, context: &Context, port: &Port, address: IpAddr) -> bool {
        false
    }

    /// Whether this action of the flow that `lookup` matched sends a copy of the packet elsewhere. The trace
    /// follows such a copy separately, and reaches the same verdict as it would without it.
    fn makes_copy(&self, context: &Context, lookup: &Event, action: &Action) -> bool {
        false
    }

    /// Adds steps for a table lookup, if the flow's table or cookie shows that it is the feature's.
    fn describe_lookup(&self, recorder: &mut Recorder, event: &Event) {}

    /// Adds the step for a translation that the feature made, and then returns `Some`.
    fn describe_nat(&self, recorder: &mut Recorder, nat: &Translation) -> Option<()> {
        None
    }

    /// Adds steps for a copy, if the feature made it.
    fn describe_copy(&self, recorder: &mut Recorder, copy: &PacketCopy) {}

    /// What the feature's appliance will do with a packet that it receives.
    fn appliance_action(
        &self,
        context: &Context,
        appliance: &Appliance,
        headers: Headers,
    ) -> Option<ApplianceAction> {
        None
    }

    /// Explains a drop that the feature's flows asked for. Features are asked before the core.
    fn diagnose_drop(&self, context: &Context, dropped: &Dropped) -> Option<DropReport> {
        None
    }

    /// Explains why the feature's program will refuse a packet that the flows deliver to `port`.
    fn diagnose_delivery(&self, context: &Context, port: &Port, headers: Headers) -> Option<DropReport> {
        None
    }

    /// Explains why the feature's program on `port` will send no such packet.
    fn diagnose_sender(&self, context: &Context, port: &Port, headers: Headers) -> Option<DropReport> {
        None
    }

    /// Explains why ARP or neighbour discovery gets no answer for a working port of the feature.
    fn diagnose_unresolved(&self, context: &Context, port: &Port) -> Option<DropReport> {
        None
    }

    /// Says how the feature lets a sender reach `port` from outside its router.
    fn advise_access(&self, context: &Context, port: &Port) -> Option<String> {
        None
    }

    /// The flows that count a record's traffic, for the server's statistics.
    fn counting_flows(&self, record: &Stored) -> Option<CountingFlows> {
        None
    }

    /// The doctor's checks.
    fn check(&self, cloud: &CloudState) -> Vec<Finding> {
        Vec::new()
    }

    /// Which of its records a fault affects, in words for their owner.
    fn affected(&self, estate: &Estate) -> Vec<Finding> {
        Vec::new()
    }

    /// Draws its records in the logical view. Those that it leaves out appear only in the view of everything.
    fn export(&self, builder: &mut GraphBuilder) {}
}
