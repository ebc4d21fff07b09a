//! Whether the policy would let a caller make a write, for advice that must not be refused.

use std::borrow::Cow;

use deuteron_topology::{Kind, Model, Record, RecordRef};

use super::Resource;
use crate::access::{Caller, Target};

/// The attributes that a request sends. A key inside one is named as its rule is, such as `fixed_ips:subnet_id`.
type Attributes = &'static [&'static str];

/// A write, as far as the policy looks at it.
#[derive(Clone, Debug)]
pub enum PlannedWrite {
    /// `project` is also that of the new record's parent.
    Create {
        kind: Kind,
        project: String,
        attributes: Attributes,
    },
    Update {
        record: RecordRef,
        attributes: Attributes,
    },
    /// Such as `add_router_interface`.
    Action {
        record: RecordRef,
        name: &'static str,
    },
    /// An update or an action, by its rule, on a record that an earlier command is to create.
    OnNew {
        kind: Kind,
        project: String,
        rule: &'static str,
        attributes: Attributes,
    },
    /// A change through the operators' routes.
    Operate,
}

/// A record that does not exist yet, and its parent.
struct NewIn<'a>(&'a str);

impl Target for NewIn<'_> {
    fn value(&self, key: &str) -> Option<Cow<'_, str>> {
        matches!(key.rsplit(':').next(), Some("project_id" | "tenant_id")).then_some(self.0.into())
    }
}

/// Whether a project's quota allows one more record.
pub(super) type HasRoom = Box<dyn Fn(&Model, &str) -> bool + Send + Sync>;

impl<R: Record> Resource<R> {
    /// Lets advice foresee a quota, which a callback must still enforce.
    pub fn room_by(&mut self, has_room: impl Fn(&Model, &str) -> bool + Send + Sync + 'static) -> &mut Self {
        self.has_room = Some(Box::new(has_room));
        self
    }

    pub(super) fn permits(&self, model: &Model, caller: &Caller, write: &PlannedWrite) -> bool {
        let allows = |rule: &str, attributes: Attributes, target: &dyn Target| {
            caller.enforce(rule, target).is_ok()
                && attributes.iter().all(|name| caller.decision(&format!("{rule}:{name}")).allows(target))
        };
        // Clients read a record before they change it.
        let allows_on = |record: &RecordRef, rule: &str, attributes| {
            let record = record.id().and_then(|id| self.read(model, caller, id).ok());
            record.is_some_and(|it| allows(rule, attributes, &self.policy_target(it, model, caller)))
        };
        match write {
            PlannedWrite::Create { project, attributes, .. } => {
                caller.require_project(project).is_ok()
                    && allows(&self.rule("create"), attributes, &NewIn(project))
            }
            PlannedWrite::Update { record, attributes } => {
                allows_on(record, &self.rule("update"), attributes)
            }
            PlannedWrite::Action { record, name } => allows_on(record, name, &[]),
            PlannedWrite::OnNew { project, rule, attributes, .. } => {
                allows(rule, attributes, &NewIn(project))
            }
            PlannedWrite::Operate => false,
        }
    }
}
