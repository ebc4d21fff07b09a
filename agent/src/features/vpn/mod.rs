//! VPN: strongSwan for a router's site-to-site connections.

mod charon;

use anyhow::Result;
use deuteron_protocol::appliance::{ApplianceNetwork, AppliancePlan, ApplianceStatus};
use deuteron_protocol::features::vpn::{self as protocol, Tunnel, Tunnels};
use deuteron_topology::InstanceRole;
use deuteron_topology::features::vpn::STRONGSWAN;
use futures_util::future::BoxFuture;
use ipnet::IpNet;

use crate::appliances::{ApplianceProgram, ApplianceService, Executable, Sandbox};
use crate::feature::Feature;
use charon::Charon;

static PROGRAM: ApplianceProgram = ApplianceProgram {
    feature: &protocol::Vpn,
    executable: Executable {
        program: STRONGSWAN,
        file_name: "charon",
        folders: &["/usr/lib/ipsec", "/usr/libexec/ipsec", "/usr/libexec/strongswan", "/usr/lib/strongswan"],
    },
    service: |daemon| {
        Box::new(Service { tunnels: Vec::new(), role: InstanceRole::Active, charon: Charon::new(daemon) })
    },
};

pub struct Vpn;

impl Feature for Vpn {
    fn protocol(&self) -> &'static dyn deuteron_protocol::Feature {
        PROGRAM.feature
    }

    fn program(&self) -> Option<&'static ApplianceProgram> {
        Some(&PROGRAM)
    }
}

struct Service {
    tunnels: Vec<Tunnel>,
    role: InstanceRole,
    charon: Charon,
}

impl ApplianceService for Service {
    fn configure(&mut self, plan: &AppliancePlan) -> Result<()> {
        self.tunnels = plan.config.get()?.map_or_else(Vec::new, |Tunnels(tunnels)| tunnels);
        self.role = plan.role;
        Ok(())
    }

    /// So packets for a peer's prefixes never leave unencrypted.
    fn blackholes(&self) -> Vec<IpNet> {
        self.tunnels.iter().flat_map(|tunnel| &tunnel.peer.prefixes).copied().collect()
    }

    /// charon stops while it still has the addresses from which to tell its peers.
    fn prepare<'a>(&'a mut self, sandbox: &'a Sandbox) -> BoxFuture<'a, Result<()>> {
        let must_stop = self.tunnels.is_empty() || self.role == InstanceRole::Finishing;
        if must_stop { self.stop(sandbox) } else { Box::pin(async { Ok(()) }) }
    }

    fn reconcile<'a>(
        &'a mut self,
        sandbox: &'a Sandbox,
        _: &'a ApplianceNetwork,
        status: &'a mut ApplianceStatus,
    ) -> BoxFuture<'a, Result<()>> {
        let tunnels = if self.role == InstanceRole::Finishing { &[][..] } else { &self.tunnels };
        // It would take the tunnels back from its successor.
        let may_initiate = self.role != InstanceRole::Leaving;
        Box::pin(self.charon.reconcile(sandbox, tunnels, may_initiate, status))
    }

    fn stop<'a>(&'a mut self, sandbox: &'a Sandbox) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.charon.daemon.stop(sandbox))
    }
}
