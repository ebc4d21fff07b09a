//! Whether `ovsdb-server` and `ovs-vswitchd` answer, and do what the agent asks.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use deuteron_ovsdb::{Client, Database, Limits};
use deuteron_protocol::health::Outage;
use tokio::time::{sleep, timeout};

use super::INTERVAL;
use crate::Settings;
use crate::state::Shared;
use crate::switch::Switch;
use crate::vswitchd::Control;

/// A switch that takes a large bundle answers nothing else for some seconds.
const PATIENCE: Duration = Duration::from_secs(5);
/// Each question costs `ovs-vswitchd` a turn of its main loop. One that ends is noticed at once.
const QUESTION_INTERVAL: Duration = Duration::from_secs(2);

trait Daemon: Sized {
    async fn connect(settings: &Settings) -> Option<Self>;
    async fn answers(&self) -> bool;
    async fn ended(&self);
}

impl Daemon for Client {
    async fn connect(settings: &Settings) -> Option<Self> {
        Self::connect(&settings.ovsdb, Limits::default()).await.ok()
    }

    async fn answers(&self) -> bool {
        self.transact(Switch::NAME, &[]).await.is_ok()
    }

    async fn ended(&self) {
        self.closed().await;
    }
}

impl Daemon for Control {
    async fn connect(settings: &Settings) -> Option<Self> {
        Self::connect(&settings.ovs_run_dir).await.ok()
    }

    async fn answers(&self) -> bool {
        self.version().await.is_ok()
    }

    async fn ended(&self) {
        self.closed().await;
    }
}

pub async fn watch_ovsdb(settings: &Settings, shared: &Shared) -> Infallible {
    watch::<Client>(settings, |outage| shared.set_health(|health| health.ovsdb = outage)).await
}

pub async fn watch_vswitchd(settings: &Settings, shared: &Shared) -> Infallible {
    watch::<Control>(settings, |outage| shared.set_health(|health| health.vswitchd = outage)).await
}

async fn watch<D: Daemon>(settings: &Settings, report: impl Fn(Option<Outage>)) -> Infallible {
    loop {
        if let Some(daemon) = noting_silence(D::connect(settings), &report).await {
            while noting_silence(daemon.answers(), &report).await {
                report(None);
                drop(timeout(QUESTION_INTERVAL, daemon.ended()).await);
            }
        } else {
            report(Some(Outage::Gone));
        }
        sleep(INTERVAL / 4).await;
    }
}

/// Goes on waiting, so that questions do not pile up at a daemon that hangs.
async fn noting_silence<T>(answer: impl Future<Output = T>, report: &impl Fn(Option<Outage>)) -> T {
    let mut answer = pin!(answer);
    if let Ok(answer) = timeout(PATIENCE, &mut answer).await {
        return answer;
    }
    report(Some(Outage::Silent));
    answer.await
}

/// Each new port leaves the switch not ready for a moment.
pub async fn watch_readiness(shared: &Shared) -> Infallible {
    let mut wiring = shared.wiring.subscribe();
    loop {
        let reason = wiring.borrow().not_ready.clone();
        let mut changed = pin!(async { drop(wiring.wait_for(|it| it.not_ready != reason).await) });
        shared.set_health(|health| health.not_ready = None);
        if timeout(PATIENCE, &mut changed).await.is_err() {
            shared.set_health(|health| health.not_ready = reason.as_ref().map(ToString::to_string));
            changed.await;
        }
    }
}
