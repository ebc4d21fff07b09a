//! Sets a guest's link down, where no meter can stop its upcalls, and up again.
//!
//! The link's alias says that the agent did so. It is set in the same step, so the next agent knows too.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use deuteron_protocol::{Attachment, NodeReport, Throttle, ThrottleKind};
use futures_util::TryStreamExt;
use rtnetlink::LinkUnspec;
use rtnetlink::packet_route::link::LinkAttribute;

use crate::linux::netdev::netlink;

/// It goes ahead of any alias that the link has.
const MARK: &str = "suspended by deuteron;";

/// The names of the links that are down, once that is known.
#[derive(Default)]
pub struct Suspension(Option<BTreeSet<String>>);

/// Those that should be down.
pub fn links(report: &NodeReport, throttles: &[Throttle]) -> Vec<String> {
    let suspended = throttles.iter().filter(|it| it.metered == ThrottleKind::Suspended);
    let suspended = BTreeSet::from_iter(suspended.map(|it| Attachment::Guest(it.port)));
    let interfaces = report.bridges.iter().flat_map(|bridge| &bridge.ports);
    interfaces.filter(|it| suspended.contains(&it.attachment)).map(|it| it.name.clone()).collect()
}

impl Suspension {
    pub async fn reconcile(&mut self, wanted: BTreeSet<String>) -> Result<()> {
        if self.0.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let (netlink, mut missing) = (netlink()?, wanted.clone());
        for link in netlink.link().get().execute().try_collect::<Vec<_>>().await? {
            let (mut name, mut alias) = ("", "");
            for attribute in &link.attributes {
                match attribute {
                    LinkAttribute::IfName(text) => name = text,
                    LinkAttribute::IfAlias(text) => alias = text,
                    _ => {}
                }
            }
            missing.remove(name);
            let change = LinkUnspec::new_with_index(link.header.index);
            let (change, alias) = match (wanted.contains(name), alias.strip_prefix(MARK)) {
                (true, None) => (change.down(), format!("{MARK}{alias}")),
                (false, Some(own)) => {
                    tracing::info!("setting the link {name} up again");
                    (change.up(), own.to_owned())
                }
                _ => continue,
            };
            let change = change.append_extra_attribute(LinkAttribute::IfAlias(alias)).build();
            netlink
                .link()
                .set(change)
                .execute()
                .await
                .with_context(|| format!("cannot change the link {name}"))?;
        }
        for name in missing {
            tracing::warn!(
                "{name} is no link of the kernel's, so it stays up and its upcalls go on; stop its guest"
            );
        }
        self.0 = Some(wanted);
        Ok(())
    }
}
