//! How records are named to the viewer.

use deuteron_topology::{FloatingIp, Id, Label, Port, RecordRef};

use super::{Access, Context};
use crate::trace::RecordLink;

impl Context {
    /// Such as `security group web`.
    pub fn name(&self, record: impl Into<RecordRef>) -> String {
        let record = record.into();
        if let Some(name) = self.service_name(record) {
            return name;
        }
        let kind = record.kind.display_name();
        let Some(stored) = self.model.stored(record).filter(|_| self.can_read(record)) else {
            let meta = self.model.stored(record).and_then(|it| it.any_meta());
            return match &self.access {
                Access::Tenant { project, .. }
                    if meta.is_some_and(|it| !project.is_empty() && it.project_id == *project) =>
                {
                    format!("your project's {kind}")
                }
                _ => format!("another project's {kind}"),
            };
        };
        let label = Label::of(stored);
        match stored.downcast::<FloatingIp>() {
            Some(floating) => format!("{kind} {}", floating.address),
            None if label.name.is_empty() => format!("{kind} {:.8}", label.id.to_string()),
            None => label.to_string().replacen(&label.kind, &kind, 1),
        }
    }

    /// The router, floating IP or record of a feature that the port stands for, or else the port.
    pub fn owner_of(&self, port: &Port) -> RecordRef {
        let floating = self.floating_of(port).map(|floating| floating.id.into());
        floating
            .or(self.virtual_port_owner(port))
            .or(self.router_of(port).map(|router| router.id.into()))
            .unwrap_or(port.id.into())
    }

    pub fn link_to(&self, record: RecordRef) -> Option<RecordLink> {
        let Label { kind, name, id, .. } =
            Label::of(self.model.stored(record).filter(|_| self.can_read(record))?);
        Some(RecordLink { kind, id: Id::new(id), name })
    }
}
