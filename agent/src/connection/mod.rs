//! Keeps a connection to every server. Each of them programs or watches this node, and so needs its reports.

mod session;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;

use deuteron_protocol::NodePlan;
use futures_util::StreamExt;
use futures_util::future::abortable;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Mutex, watch};

use crate::feature::Features;
use crate::state::{Reports, Shared};
use crate::{ServerUrl, Settings, conntrack};
use session::{Accepted, Common};

const MAX_SERVERS: usize = 16;

pub async fn run(
    settings: &Settings,
    features: Features,
    mut all_reports: Reports,
    plans: watch::Sender<Option<NodePlan>>,
    shared: &Shared,
) -> Infallible {
    let mut current_plans = plans.subscribe();
    let common = Common {
        settings,
        features: features.iter().map(|it| it.protocol()).collect(),
        plans,
        shared,
        primary: Mutex::new(()),
        accepted: watch::Sender::default(),
    };
    let mut accepted = common.accepted.subscribe();
    let (mut handles, mut sessions) = (HashMap::new(), FuturesUnordered::new());
    let (passed, reports) = watch::channel(None);
    let mut pass_reports = pin!(async {
        // Until then the servers get no report, but hear why.
        conntrack::wait_for_socket(settings).await;
        loop {
            passed.send_replace(all_reports.borrow_and_update().clone());
            if all_reports.changed().await.is_err() {
                return pending::<Infallible>().await;
            }
        }
    });
    loop {
        let plan = current_plans.borrow_and_update().clone();
        let listed = plan.iter().flat_map(|plan| &plan.servers).filter_map(|url| url.parse().ok());
        let wanted =
            wanted(&settings.server, listed.take(MAX_SERVERS).collect(), &accepted.borrow_and_update());
        for server in &wanted {
            handles.entry(server.clone()).or_insert_with(|| {
                let (session, handle) = abortable(session::run(server.clone(), reports.clone(), &common));
                sessions.push(session);
                handle
            });
        }
        handles.extract_if(|server, _| !wanted.contains(server)).for_each(|(_, handle)| handle.abort());
        tokio::select! {
            never = &mut pass_reports => match never {},
            Some(_) = sessions.next() => {}
            _ = current_plans.changed() => {}
            _ = accepted.changed() => {}
        }
    }
}

/// The configured URL may be a balancer's, and so serves only until a listed server answers.
fn wanted(configured: &ServerUrl, mut listed: HashSet<ServerUrl>, accepted: &Accepted) -> HashSet<ServerUrl> {
    // A server must not be able to make the agent give up TLS.
    listed.retain(|server| server.is_tls() == configured.is_tls());
    if !listed.iter().any(|server| accepted.contains_key(server)) {
        listed.insert(configured.clone());
    }
    listed
}
