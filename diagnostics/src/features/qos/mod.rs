//! QoS: the limits and marks that a packet meets, and minimum bandwidths that a node cannot give.

mod checks;
mod steps;

use crate::Feature;
use crate::doctor::{CloudState, Finding};
use crate::trace::{Event, Recorder};

pub struct Qos;

impl Feature for Qos {
    fn describe_lookup(&self, recorder: &mut Recorder, event: &Event) {
        steps::describe(recorder, event);
    }

    fn check(&self, cloud: &CloudState) -> Vec<Finding> {
        checks::unmet_minimums(cloud)
    }
}
