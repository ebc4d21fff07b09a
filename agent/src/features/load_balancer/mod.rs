//! Load balancers: HAProxy for listeners and health monitors, and the UDP checks that HAProxy lacks.

mod haproxy;
mod udp_checks;

use anyhow::Result;
use deuteron_protocol::appliance::{ApplianceNetwork, AppliancePlan, ApplianceStatus};
use deuteron_protocol::features::load_balancer::{self as protocol, Proxy};
use deuteron_topology::features::load_balancer::HAPROXY;
use futures_util::future::BoxFuture;

use crate::appliances::{ApplianceProgram, ApplianceService, Executable, Sandbox};
use crate::feature::Feature;
use haproxy::Haproxy;
use udp_checks::Probes;

static PROGRAM: ApplianceProgram = ApplianceProgram {
    feature: &protocol::LoadBalancer,
    executable: Executable {
        program: HAPROXY,
        file_name: "haproxy",
        folders: &["/usr/local/sbin", "/usr/sbin", "/usr/bin"],
    },
    service: |daemon| {
        Box::new(Service { proxy: None, haproxy: Haproxy::new(daemon), probes: Probes::default() })
    },
};

pub struct LoadBalancer;

impl Feature for LoadBalancer {
    fn protocol(&self) -> &'static dyn deuteron_protocol::Feature {
        PROGRAM.feature
    }

    fn program(&self) -> Option<&'static ApplianceProgram> {
        Some(&PROGRAM)
    }
}

struct Service {
    proxy: Option<Proxy>,
    haproxy: Haproxy,
    probes: Probes,
}

impl ApplianceService for Service {
    fn configure(&mut self, plan: &AppliancePlan) -> Result<()> {
        self.proxy = plan.config.get()?;
        self.haproxy.configure(self.proxy.as_ref(), &plan.network, plan.role);
        Ok(())
    }

    fn reconcile<'a>(
        &'a mut self,
        sandbox: &'a Sandbox,
        network: &'a ApplianceNetwork,
        status: &'a mut ApplianceStatus,
    ) -> BoxFuture<'a, Result<()>> {
        self.probes.reconcile(&sandbox.namespace, network, self.proxy.as_ref(), status);
        Box::pin(self.haproxy.reconcile(sandbox, self.proxy.as_ref(), status))
    }

    fn stop<'a>(&'a mut self, sandbox: &'a Sandbox) -> BoxFuture<'a, Result<()>> {
        self.probes = Probes::default();
        Box::pin(self.haproxy.daemon.stop(sandbox))
    }
}
