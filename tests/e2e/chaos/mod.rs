//! Random API work against three servers, while servers, gateways and the database fail.
//! `docs/operators/availability.md` says what is checked, and how to see it fail.

pub mod backend;
mod epochs;
mod faults;
mod features;
mod kinds;
mod ledger;
pub mod relay;
mod rollbacks;
mod tenants;
mod traffic;
mod work;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use deuteron_tests::cluster::{apis, holder_of};
use deuteron_tests::site::Site;
use deuteron_tests::{Api, Lab, Postgres, json, wait_until};

use backend::Backend;
use faults::{Fault, ScheduledFault};
use relay::Relay;
use rollbacks::RollbackDetector;
use tenants::Tenants;
use work::Worker;

/// No fault strikes these nodes themselves, though their servers come and go.
const STABLE: [&str; 2] = ["node1", "node2"];
/// These have all the routers and appliances.
const FAULTY: [&str; 2] = ["node3", "node4"];
const NODES: [&str; 4] = [STABLE[0], STABLE[1], FAULTY[0], FAULTY[1]];
const SERVERS: usize = 3;
const WORKERS: u64 = 3;

struct Cluster {
    lab: Site,
    apis: Vec<Api>,
    relay: Relay,
    backend: Backend,
}

impl Cluster {
    fn up(backend: Backend) -> Self {
        let relay = Relay::to(&backend);
        let arguments = format!("--nodes 4 --servers {SERVERS} --database {}", relay.url);
        // A stale server takes its successor's work for drift. Let it try to undo that at once.
        let lab = Lab::up_with(&arguments, "[deuteron]\ndrift_grace_seconds = 0");
        STABLE.iter().for_each(|node| drop(lab.deuteron(&format!("node drain {node}")).succeeds()));
        Self { apis: apis(&lab), lab: Site::on(lab, json!({})), relay, backend }
    }

    /// Whatever the seed, one server is left believing in a lease while its successor works.
    fn isolate_a_lease_holder(&self, detector: &RollbackDetector) {
        let holder = holder_of(STABLE[0], &self.apis);
        Fault::CutFromDatabase(holder).during(self, || detector.wait_for_steps(4));
    }
}

/// Also ends the work when a check fails, so that the failure is reported.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

#[test]
fn on_one_postgresql() {
    nothing_is_lost_given_twice_or_undone(Backend::Single(Postgres::install()));
}

mod replicated {
    use deuteron_tests::databases::{Galera, Pair};

    use super::{Backend, nothing_is_lost_given_twice_or_undone};

    #[test]
    fn on_galera() {
        nothing_is_lost_given_twice_or_undone(Backend::Galera(Galera::install().into()));
    }

    #[test]
    fn through_switchovers_of_mariadb() {
        nothing_is_lost_given_twice_or_undone(Backend::Pair(Pair::of_mariadb().into()));
    }

    #[test]
    fn through_switchovers_of_postgresql() {
        nothing_is_lost_given_twice_or_undone(Backend::Pair(Pair::of_postgres().into()));
    }
}

fn nothing_is_lost_given_twice_or_undone(backend: Backend) {
    let (seed, count) = (setting("DEUTERON_CHAOS_SEED", 1), setting("DEUTERON_CHAOS_FAULTS", 25));
    println!("DEUTERON_CHAOS_SEED={seed} DEUTERON_CHAOS_FAULTS={count}");
    let cluster = Cluster::up(backend);
    let tenants = Tenants::boot(&cluster.lab);
    let detector = RollbackDetector::watch(&cluster.lab, &tenants);
    let shared = work::Shared::new(&cluster, &tenants);
    let mut workers: Vec<_> =
        (0..WORKERS).map(|number| Worker::new(&cluster, &shared, seed, number)).collect();
    cluster.lab.settle();

    let schedule = ScheduledFault::schedule(seed, count, &cluster.backend.database_faults());
    let (start, is_over) = (Instant::now(), &AtomicBool::new(false));
    let goes_on = || !is_over.load(Ordering::Relaxed);
    let traffic = traffic::during(&cluster.lab, &tenants, || {
        std::thread::scope(|scope| {
            let _stop = StopOnDrop(is_over);
            let steppers =
                workers.iter_mut().map(|worker| Box::new(|| worker.step()) as Box<dyn FnMut() + Send>);
            for mut step in steppers.chain([Box::new(detector.stepper(&cluster)) as _]) {
                scope.spawn(move || {
                    let _stop = StopOnDrop(is_over);
                    while goes_on() {
                        step();
                    }
                });
            }
            cluster.isolate_a_lease_holder(&detector);
            faults::inject(
                &cluster,
                schedule.iter().take_while(|_| goes_on() && detector.undone().is_empty()),
            );
        });
    });
    assert_eq!(detector.undone(), [""; 0], "these flows were undone, and written again");
    println!("{count} faults in {:.0?}: {:?}", start.elapsed(), ScheduledFault::count_by_kind(&schedule));
    println!("Answers to writes: {:?}", shared.answers.lock().unwrap());
    println!("{} changes watched on the switches\n{traffic}", detector.steps());

    traffic.assert_none_crossed_or_lost();
    // A server's memory could hide what the database lacks, so one loads it all again.
    cluster.lab.control("kill server1");
    cluster.lab.control("start server1");
    for api in &cluster.apis {
        wait_until("the server reads", || work::call(api, reqwest::Method::GET, "networks", None).0 == 200);
        workers.iter_mut().for_each(|worker| worker.audit_at_rest(api));
        work::wait_for_true_statuses(api, &tenants);
    }
    cluster.lab.settle();
    traffic::wait_until_all_works(&cluster.lab, &tenants);
    assert!(workers.iter().all(|worker| worker.acknowledged > 0), "a worker got nothing done");
    assert_eq!(work::kinds_never_made(&workers), [""; 0], "these kinds went untested");
    cluster.lab.deuteron(&format!("db check --database {}", cluster.backend.url())).succeeds();
    for server in cluster.lab.parts.servers() {
        assert!(!cluster.lab.log(&format!("{}/server.log", server.name)).contains("panicked"));
    }
}
