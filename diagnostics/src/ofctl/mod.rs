//! What `deuteron ofctl` reads from switches: ports, flows, groups, meters, and changes as they happen.

mod bodies;
mod flows;
mod monitor;
mod reader;

pub use bodies::*;
pub use flows::{BridgeFlows, FlowLine, RecordFlows, record_flows};
pub use monitor::{Monitor, MonitorEntry};
pub use reader::{BridgeReader, DumpOptions, Entry, Listing, PortDetail, SwitchDetail};
