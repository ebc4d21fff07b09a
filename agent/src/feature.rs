//! What a feature adds to the agent: a service on the node, a program in appliances, or both.
//!
//! A service takes its configuration from the plan, and reconciles the node with it. Its status returns in the
//! report, as capabilities and as ports, or in the status of its appliance.

use std::convert::Infallible;
use std::ops::Range;

use deuteron_protocol::{Bridge, DecodeError, FeatureConfigs};
use deuteron_topology::{Capabilities, Datapath};
use futures_util::future::BoxFuture;

use crate::appliances::ApplianceProgram;
use crate::settings::Settings;
use crate::state::{Plans, Reports};
use crate::switch::Map;

pub type Features = &'static [&'static dyn Feature];

/// The OpenFlow numbers that features' ports may request.
pub const FEATURE_OFPORTS: Range<i64> = 0xfe00..0xff00;

pub trait Feature: Sync {
    /// The same feature in the protocol, which gives its name and the key of its configuration.
    fn protocol(&self) -> &'static dyn deuteron_protocol::Feature;

    /// Adds what this node can do for the feature. The core lists the feature's name and its program.
    fn capabilities(&self, _: &Settings, _: Datapath, _: &mut Capabilities) {}

    /// The ports that its configuration calls for. The core adds them to OVSDB, removes the feature's other
    /// ports, and reports their OpenFlow numbers. With `None` or an error, the ports stay as they are.
    fn ports(&self, _: &Settings, _: &FeatureConfigs) -> Result<Option<Vec<VirtualPort>>, DecodeError> {
        Ok(None)
    }

    /// A reconcile loop for anything else on the node. It runs beside the core's loops.
    fn run<'a>(&self, _: &'a Settings, _: Plans, _: Reports) -> BoxFuture<'a, Infallible> {
        Box::pin(std::future::pending())
    }

    /// The program that it runs in appliances.
    fn program(&self) -> Option<&'static ApplianceProgram> {
        None
    }
}

/// A port that Open vSwitch implements itself, such as a tunnel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VirtualPort {
    pub bridge: Bridge,
    /// Unique within the feature. The controller finds the port by `Attachment::of_feature` with this label.
    pub label: String,
    /// The `type` and the `options` of its row in the table `Interface`.
    pub interface_type: String,
    pub options: Map,
    /// Open vSwitch opens a bridge's ports that request a number before its others.
    pub ofport_request: Option<i64>,
}
