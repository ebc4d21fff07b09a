//! What a feature declares in this crate.

use crate::{Kind, Program};

pub(crate) trait Feature {
    /// Its kinds of record. Each states its own links, claims, dependencies and flows, as a [`Record`](crate::Record).
    fn kinds(&self) -> &[Kind];

    /// What its appliances run.
    fn programs(&self) -> &[Program] {
        &[]
    }
}
