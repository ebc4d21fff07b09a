//! Passes changes from the feed through the compiler to the switches' sessions.

use std::mem;
use std::sync::Arc;

use deuteron_protocol::{Bridge, DatapathId, NodeReport};
use deuteron_topology::{Enrolment, FloatingIp, Model, Node, Port, Record, RecordRef, Router};
use tokio::time::Instant;

use super::{Controller, faults};
use crate::compiler::{Fork, Subject};
use crate::port_map::{BridgeId, PortMap};
use crate::switch::{Compilation, Target};

impl Controller {
    /// Takes in all that has changed, and returns the records that it touches.
    pub(super) fn program(&mut self, fork: Option<Box<Fork>>, now: Instant) -> Vec<RecordRef> {
        let (compiled_before, complete_before) = (self.compiler.model().clone(), self.complete.model.clone());
        let merged = fork.and_then(|fork| self.merge_fork(fork, now));
        let before = if merged.is_some() { complete_before } else { compiled_before };
        let (has_merged, had_deferred) = (merged.is_some(), !self.scheduler.is_complete());
        let mut compiled = merged.unwrap_or_default();
        // In this order, so that the model is at least as new as the lease of a node that was taken over.
        let mut identified = self.take_leases();
        if !identified.is_empty() {
            // Another server may have installed what is deferred here.
            self.scheduler.set_urgent();
        }
        self.take_feed();
        for datapath in mem::take(&mut self.changed_ports) {
            identified.extend(self.update_port_map(datapath));
        }
        compiled.absorb(self.scheduler.step(&mut self.compiler, now));
        let newest = self.scheduler.newest().revision();
        let complete = if self.scheduler.is_complete() { newest } else { self.complete.model.revision() };
        let has_large_change = has_merged || had_deferred && self.scheduler.is_complete();
        self.generation = self.generation.next(newest, complete, has_large_change);
        self.start_background(now);
        self.bridges.compiled.send_replace(self.compiler.model().clone());
        let compilation = self.compilation_since(before);
        // A record that never had flows changes no program, and may yet stop some traffic.
        let fault_changed = compiled
            .fault_changed
            .iter()
            .flat_map(|&subject| faults::nodes_with(&self.compiler, &self.features.fail_closed, subject));
        let fault_changed = Vec::from_iter(fault_changed.map(|node| (node, Bridge::Integration)));
        for bridge in compiled.changed.union(&identified).chain(&fault_changed) {
            self.send_target(bridge, &compilation);
        }
        for bridge in self.bridge_order.release(&self.bridges, &self.reports, now) {
            self.send_target(&bridge, &compilation);
        }

        self.nodes_to_check.extend(identified.into_iter().map(|(node, _)| node));
        self.nodes_to_check.extend(fault_changed.into_iter().map(|(node, _)| node));
        // A status update that was already on its way may have been stored after it ceased to hold.
        for &record in &compiled.status_changed {
            record.id().into_iter().for_each(|port| self.statuses.check_port(port, self.generation, now));
            record.id().into_iter().for_each(|node| self.statuses.check_node(node));
        }
        let model = self.compiler.model();
        let own_subjects =
            compiled.recomputed.into_iter().filter(|subject| matches!(subject, Subject::Record(_)));
        let mut touched: Vec<_> = own_subjects.map(Subject::record).collect();
        for &node in &self.nodes_to_check {
            for port in model.referrer_refs(Port::KIND, node.into()) {
                touched.push(port);
                touched.extend(model.referrer_refs(FloatingIp::KIND, port.into()));
            }
        }
        for node in mem::take(&mut self.gateways_to_check).union(&mem::take(&mut self.nodes_to_check)) {
            touched.extend(model.referrer_refs(Router::KIND, (*node).into()));
        }
        touched
    }

    pub(super) fn compilation_since(&self, before: Model) -> Arc<Compilation> {
        Arc::new(Compilation { before, after: self.compiler.model().clone(), reports: self.reports.clone() })
    }

    pub(super) fn send_target(&mut self, bridge: &BridgeId, cause: &Arc<Compilation>) {
        let (program, overrides) = (self.compiler.program(bridge), self.overrides.on(bridge));
        let role = self.role(bridge);
        let (generation, uncompiled) =
            (self.generation, faults::uncompiled_on(&self.compiler, &self.features.fail_closed, bridge));
        let compiled = self.bridges.compiled.subscribe();
        let must_wait = self.bridge_order.must_wait(bridge, (role, generation), &self.bridges, &self.reports);
        let target = Target {
            generation,
            role,
            must_wait,
            program,
            overrides,
            bridge: bridge.clone(),
            uncompiled,
            compiled,
        };
        self.bridges.set_target(bridge, target, cause);
    }

    fn take_feed(&mut self) {
        let reports = self.feed.reports.borrow_and_update().clone();
        let model = self.feed.model.borrow_and_update().clone();
        let known = self.scheduler.newest();
        let nodes = model.changes_since(known).filter_map(|change| change.record.id::<Node>());
        let of_changed_nodes = nodes.filter_map(|node| reports.get(NodeReport::id_of(node)));
        let changed = reports.changes_since(&self.reports).flat_map(|change| [change.before, change.after]);
        for report in changed.filter_map(|report| report?.downcast::<NodeReport>()).chain(of_changed_nodes) {
            self.changed_ports.extend(report.bridges.iter().map(|bridge| bridge.datapath_id));
        }
        if model.changes_since(known).any(|change| change.record.kind == Enrolment::KIND) {
            self.bridges.authorize_all(&model, &reports);
        }
        self.reports = reports;
        self.scheduler.set_model(model);
    }

    /// Returns the bridge that this switch has just turned out to be.
    fn update_port_map(&mut self, datapath: DatapathId) -> Option<BridgeId> {
        self.bridges.authorize(datapath, self.scheduler.newest(), &self.reports);
        let ports = &self.bridges.switch(datapath)?.ports;
        let known = self.reports.referrers::<NodeReport>(datapath).find_map(|report| {
            let node = self.scheduler.newest().get(report.node())?;
            let bridge = report.bridges.iter().find(|bridge| bridge.datapath_id == datapath)?;
            Some((
                (node.id, bridge.role.clone()),
                PortMap::agreed(bridge, ports).throttled(&bridge.role, &report.throttles),
            ))
        });
        let bridge = known.map(|(bridge, port_map)| {
            self.scheduler.set_port_map(&self.compiler, bridge.clone(), port_map);
            bridge
        });
        let bridge = self.bridges.identify(datapath, bridge.clone()).then_some(bridge)??;
        // A switch that has restarted takes any epoch, so only the database can say that the lease still holds.
        self.claims.remove(&bridge);
        Some(bridge)
    }
}
