use deuteron_protocol::features::qos::Queues;
use deuteron_protocol::{FeatureConfigs, NodePlan, ServerMessage};

use crate::{assert_covers, known, plan};

#[test]
fn queues_are_read_and_written_the_same() {
    let ServerMessage::Plan(read) = known(&plan()) else { panic!("another message") };
    let queues: Queues = read.features.get().unwrap().unwrap();
    assert_covers(&ServerMessage::Plan(NodePlan { features: FeatureConfigs::of(&queues), ..read }), &plan());
}
