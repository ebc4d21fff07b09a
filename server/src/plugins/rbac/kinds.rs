//! The kinds of record that can be shared, and what depends on each.

use deuteron_topology::{
    AddressGroup, AddressScope, FloatingIp, Link, Meta, Model, Network, Port, Record, Router, SecurityGroup,
    SecurityRule, Subnet, SubnetPool,
};

use super::Access;

pub trait Shareable: Record {
    /// Whether a grant to all can become one to the project that uses the record. Neutron's kinds differ.
    const CAN_NARROW_IN_USE: bool = true;

    /// The records that need this access to it.
    fn users<'m>(&self, model: &'m Model, access: Access) -> Vec<&'m Meta>;

    /// The record's own flag for this access, if it has one.
    fn flag(&self, _: Access) -> Option<bool> {
        None
    }

    fn set_flag(&mut self, _: Access, _: bool) {}
}

fn referrers<R: Record>(model: &Model, target: impl Into<Link>) -> Vec<&Meta> {
    model.referrers(target.into()).filter_map(R::meta).collect()
}

impl Shareable for Network {
    fn users<'m>(&self, model: &'m Model, access: Access) -> Vec<&'m Meta> {
        let users = match access {
            Access::Shared => [referrers::<Port>(model, self.id), referrers::<Subnet>(model, self.id)],
            Access::External => {
                [referrers::<Router>(model, self.id), referrers::<FloatingIp>(model, self.id)]
            }
        };
        // The ports of gateways and floating IPs belong to no project.
        users.concat().into_iter().filter(|user| !user.project_id.is_empty()).collect()
    }

    fn flag(&self, access: Access) -> Option<bool> {
        Some(if access == Access::Shared { self.shared } else { self.external })
    }

    fn set_flag(&mut self, access: Access, is_set: bool) {
        *(if access == Access::Shared { &mut self.shared } else { &mut self.external }) = is_set;
    }
}

impl Shareable for SecurityGroup {
    fn users<'m>(&self, model: &'m Model, _: Access) -> Vec<&'m Meta> {
        let rules = model.referrers::<SecurityRule>(self.id).filter(|rule| rule.group != self.id);
        rules.map(|rule| &rule.meta).chain(referrers::<Port>(model, self.id)).collect()
    }
}

impl Shareable for AddressGroup {
    fn users<'m>(&self, model: &'m Model, _: Access) -> Vec<&'m Meta> {
        referrers::<SecurityRule>(model, self.id)
    }
}

impl Shareable for AddressScope {
    fn users<'m>(&self, model: &'m Model, _: Access) -> Vec<&'m Meta> {
        referrers::<SubnetPool>(model, self.id)
    }

    fn flag(&self, access: Access) -> Option<bool> {
        (access == Access::Shared).then_some(self.shared)
    }

    fn set_flag(&mut self, _: Access, is_set: bool) {
        self.shared = is_set;
    }
}

impl Shareable for SubnetPool {
    fn users<'m>(&self, model: &'m Model, _: Access) -> Vec<&'m Meta> {
        referrers::<Subnet>(model, self.id)
    }

    fn flag(&self, access: Access) -> Option<bool> {
        (access == Access::Shared).then_some(self.shared)
    }

    fn set_flag(&mut self, _: Access, is_set: bool) {
        self.shared = is_set;
    }
}
