//! What `deuteron ofctl` reads from switches: ports, flows, groups, meters, and changes as they happen.

mod bodies;
mod flows;
mod monitor;
mod view;

pub use bodies::*;
pub use flows::{BridgeFlows, FlowLine, RecordFlows, record_flows};
pub use monitor::{Happening, Monitor};
pub use view::{BridgeView, DumpOptions, Entry, Listing, PortDetail, SwitchDetail};
