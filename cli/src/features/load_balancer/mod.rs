//! Where an import reads load balancers.

use crate::feature::{Feature, ImportSource};

pub struct LoadBalancers;

impl Feature for LoadBalancers {
    fn import_source(&self) -> Option<ImportSource> {
        Some(ImportSource {
            flag: "load-balancers-from",
            help: "Octavia's endpoint, if the cloud has load balancers [default: as --from]",
            path_prefix: "lbaas/",
        })
    }
}
