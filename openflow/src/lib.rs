//! OpenFlow 1.3 with the Open vSwitch extensions: wire codec and flow text. No I/O.
//!
//! Flows are canonical: an [`EncodedFlow`] that a switch dumps equals the one that was sent, so
//! reconciling a switch is comparing bytes.
//!
//! ```
//! use deuteron_openflow::{Action, Field, Flow, Match, Subfield};
//!
//! const NETWORK: Subfield = Subfield::new(Field::Reg0, 0, 24);
//! let flow = Flow {
//!     actions: vec![Action::load(NETWORK, 7u32)],
//!     goto: Some(10),
//!     ..Flow::new(0, 100, Match::new().with(Field::InPort, 3u32))
//! };
//! assert_eq!(flow.to_string(), "priority=100,in_port=3 actions=set_field:0x7/0xffffff->reg0,goto_table:10");
//! assert_eq!(flow.encode()?.decode(), flow);
//! # Ok::<(), deuteron_openflow::EncodeError>(())
//! ```

mod action;
mod encoded;
mod error;
mod field;
mod flow;
mod group;
mod matches;
mod message;
mod meter;
mod oxm;
pub mod port;
mod selector;
mod subfield;
mod table;
mod text;
mod wire;

pub use action::{
    Action, Alg, BundleAlgorithm, BundleLoad, Controller, Ct, HashFields, Learn, LearnSource, LearnSpec,
    Multipath, MultipathAlgorithm, Nat, NatDirection, Zone,
};
pub use encoded::{EncodedFlow, FlowKey};
pub use error::{EncodeError, FramingError};
pub use field::{Field, VLAN_PRESENT, ct_state};
pub use flow::Flow;
pub use group::{Bucket, Group, GroupKind};
pub use matches::Match;
pub use message::*;
pub use meter::{Band, Meter, MeterUnit};
pub use oxm::FieldMatch;
pub use selector::Selector;
pub use subfield::Subfield;
pub use text::ParseError;
