//! Sends each leg's packet, and waits for the switches' reports.

use std::time::Duration;

use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::pipeline::live_trace::Checkpoint;
use tokio::time::{Instant, timeout_at};

use super::observation::{Observation, Seen};
use super::{Computed, LiveTrace, frame, report};
use crate::trace::Error;
use crate::trace::leg::Leg;
use crate::trace::live::unavailable;
use crate::trace::packet::Headers;

/// How long each try waits. A router may have to find its next hop first.
const TIMEOUTS_MS: [u64; 3] = [400, 800, 1600];
/// Other nodes' reports of a packet may come after that of its arrival.
const AFTER_ARRIVAL: Duration = Duration::from_millis(200);
/// Only a flooded packet comes near this.
const MAX_SIGHTINGS: usize = 512;

impl Computed {
    /// With `deliver`, the request goes on to its receiver at the end.
    pub async fn send(mut self, operator: &Operator, deliver: bool) -> Result<LiveTrace, Error> {
        let (mut observed, mut headers) = (Vec::<Observation>::new(), self.plan.headers);
        for leg in self.legs.clone().into_iter().take_while(|leg| leg.start.is_some()) {
            if let Some(last) = observed.last() {
                // The service's replies pass only for connections that it has really had.
                let leads_on =
                    |end: &&Seen| last.ends_as_computed() && end.point.checkpoint != Checkpoint::Service;
                let Some(end) = last.end().filter(leads_on) else { break };
                headers =
                    if leg.is_reply == last.leg.is_reply { end.headers } else { end.headers.reversed() };
            }
            observed.push(self.observe(operator, leg, headers).await?);
        }
        let held = observed.iter().rfind(|it| !it.leg.is_reply).filter(|_| deliver);
        let onward = held
            .and_then(|it| self.deliverable(it))
            .and_then(|it| Some((it, it.point.checkpoint.deliver()?)));
        let released = onward.is_some();
        if let Some((held, actions)) = onward {
            operator.release(&held.sighting, actions).await.map_err(unavailable)?;
        }
        let live = report::of(&self, &observed, released);
        Ok(LiveTrace { computed: self.trace, live })
    }

    /// A packet that has strayed stays where it is. So does one for the outside whose source nobody has checked.
    fn deliverable<'a>(&self, request: &'a Observation) -> Option<&'a Seen> {
        request.end().filter(|_| request.ends_as_computed()).filter(|end| match end.port(&self.context) {
            Some(port) => Some(port.id) != self.plan.sender,
            None => self.plan.sender.is_some() || end.point.checkpoint != Checkpoint::ToPhysnet,
        })
    }

    async fn observe(
        &mut self,
        operator: &Operator,
        leg: Leg,
        headers: Headers,
    ) -> Result<Observation, Error> {
        let is_operator = self.context.access.is_operator();
        let failed = move |error| match is_operator {
            true => unavailable(format!("the packet cannot be sent: {error}")),
            false => unavailable("the packet cannot be sent now; ask the cloud's operator"),
        };
        let (token, mut sightings) = operator.watch_marked_packets().await.map_err(failed)?;
        let start = leg
            .start
            .as_ref()
            .and_then(|it| Some((it.entry.clone(), frame::build(&it.packet, headers, token)?)));
        let (entry, frame) = start.ok_or_else(|| Error::Invalid("such a packet cannot be sent".into()))?;
        let (mut observation, mut count) = (Observation { leg, seen: Vec::new() }, 0);
        let (nodes, started) = (observation.leg.points.iter().map(|it| it.node).collect(), Instant::now());
        for timeout in TIMEOUTS_MS.map(Duration::from_millis) {
            operator.inject_marked(entry.clone(), frame.clone()).await.map_err(failed)?;
            let mut deadline = Instant::now() + timeout;
            while let Ok(Some(sighting)) = timeout_at(deadline, sightings.recv()).await {
                let Some(seen) = Seen::of(&self.context, sighting) else { continue };
                if let Some(onward) = seen.point.checkpoint.pass().filter(|_| seen.is_for_other_node) {
                    operator.release(&seen.sighting, onward).await.map_err(failed)?;
                }
                observation.add(seen);
                count += 1;
                if observation.is_complete() || count == MAX_SIGHTINGS {
                    return Ok(observation);
                }
                if observation.has_arrived() {
                    deadline = deadline.min(Instant::now() + AFTER_ARRIVAL);
                }
            }
            if observation.has_arrived() && !observation.ends_as_computed() {
                break;
            }
        }
        if operator.may_have_missed(nodes, started).await.map_err(failed)? {
            return Err(unavailable(
                "the switches have too many marked packets to report each; try again later",
            ));
        }
        Ok(observation)
    }
}
