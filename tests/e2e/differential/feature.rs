//! What a feature implements to take part in the differential test.

use std::any::Any;
use std::fmt::Debug;
use std::net::IpAddr;

use deuteron_tests::{Api, Mac, Record};

use super::cloud::{Cloud, Direction, Family, Flow, Transport};
use super::coverage::Case;
use super::deployment::Deployment;
use super::generator::Generator;
use super::model::{Delivery, DropReason, Hop, Walk};

/// A feature's part of a [`Cloud`].
#[expect(unused_variables)]
pub trait Feature: Any + Debug + CloneFeature {
    /// How often it changes, where the core's weight is 100.
    fn weight(&self) -> usize {
        0
    }

    /// Makes one random change.
    fn change(&mut self, generator: &mut Generator, cloud: &Cloud) {}

    /// Removes what the core's last change has made impossible.
    fn prune(&mut self, cloud: &Cloud) {}

    fn forbids_floating_ip(&self, port: usize) -> bool {
        false
    }

    /// Directs a random packet at one of its services.
    fn aim(
        &self,
        generator: &mut Generator,
        cloud: &Cloud,
        family: Family,
        transport: Transport,
    ) -> Option<Aim> {
        None
    }

    /// The cases that every run must have had.
    fn required_cases(&self) -> Vec<Case> {
        Vec::new()
    }

    /// Creates its first records.
    fn deploy(&self, deployment: &Deployment) -> Option<Box<dyn Records>> {
        None
    }

    /// The VLAN tag on a port's frames.
    fn vlan_of(&self, port: usize) -> Option<u16> {
        None
    }

    /// Creates the port that is bound and plugged in place of this one.
    fn create_parent(&self, api: &Api, port: usize, record: &Record) -> Option<Record> {
        None
    }

    /// Sees each packet that a port's security groups have allowed.
    fn filter(
        &self,
        walk: &mut Walk,
        port: usize,
        direction: Direction,
        hop: Hop,
        flow: Flow,
    ) -> Result<(), DropReason> {
        Ok(())
    }

    /// The MAC of its service at an address of a tenant's network.
    fn service_mac(&self, cloud: &Cloud, network: usize, address: IpAddr) -> Option<Mac> {
        None
    }

    /// The router whose gateway has its service at an address of the external network.
    fn serving_router(&self, address: IpAddr) -> Option<usize> {
        None
    }

    /// Takes a packet for an address that `service_mac` or `serving_router` has claimed.
    fn serve(&self, walk: &mut Walk, client: Client, flow: Flow) -> Delivery {
        unreachable!("{self:?} claims no address")
    }
}

pub struct Aim {
    pub destination: IpAddr,
    pub transport: Transport,
    /// The port that sends, unless any may.
    pub client: Option<usize>,
}

/// Where a packet for a service comes from.
#[derive(Clone, Copy)]
pub enum Client {
    Port(usize, Hop),
    /// The gateway of this router.
    Gateway(usize),
}

/// A feature's records in the API.
pub trait Records: Any {
    /// Follows the one change that has turned `old` into the deployment's cloud.
    fn update(&mut self, deployment: &Deployment, old: &Cloud);

    /// Waits for changes that take effect only some time after the API has answered.
    fn settle(&self, _deployment: &Deployment) {}
}

pub trait CloneFeature {
    fn clone_feature(&self) -> Box<dyn Feature>;
}

impl<T: Feature + Clone> CloneFeature for T {
    fn clone_feature(&self) -> Box<dyn Feature> {
        Box::new(self.clone())
    }
}

impl Clone for Box<dyn Feature> {
    fn clone(&self) -> Self {
        (**self).clone_feature()
    }
}
