//! Spreads pure work over the machine's cores.

use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Fewer items run on the caller's own thread, where they wait for no other work.
const MIN_PARALLEL: usize = 1024;
const MIN_ITEMS_IN_A_JOB: usize = 64;

/// There are two, so that the controller never queues behind a fork.
#[derive(Clone, Copy)]
pub(super) enum Pool {
    Foreground,
    Background,
}

impl Pool {
    /// The results are in order.
    pub fn map<T: Sync, R: Send>(self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        match (items.len() > MIN_PARALLEL).then(|| self.threads()).flatten() {
            Some(threads) => {
                threads.install(|| items.par_iter().with_min_len(MIN_ITEMS_IN_A_JOB).map(&work).collect())
            }
            None => items.iter().map(work).collect(),
        }
    }

    /// `None` if the system refused to start them.
    fn threads(self) -> Option<&'static ThreadPool> {
        fn start(name: &'static str) -> Option<ThreadPool> {
            ThreadPoolBuilder::new().thread_name(move |number| format!("{name}-{number}")).build().ok()
        }
        static FOREGROUND: LazyLock<Option<ThreadPool>> = LazyLock::new(|| start("compiler"));
        static BACKGROUND: LazyLock<Option<ThreadPool>> = LazyLock::new(|| start("fork"));
        match self {
            Self::Foreground => FOREGROUND.as_ref(),
            Self::Background => BACKGROUND.as_ref(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{RwLock, mpsc};
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn foreground_work_finishes_in_order_while_every_background_thread_is_busy() {
        let (items, gate) = (Vec::from_iter(0..5 * MIN_PARALLEL), RwLock::new(()));
        let ((started, has_started), (finished, has_finished)) = (mpsc::channel(), mpsc::channel());
        thread::scope(|scope| {
            let closed = gate.write().unwrap();
            let block = |_: rayon::BroadcastContext| {
                started.send(()).unwrap();
                drop(gate.read());
            };
            let background = Pool::Background.threads().unwrap();
            scope.spawn(move || background.broadcast(block));
            has_started.iter().take(background.current_num_threads()).for_each(drop);
            scope.spawn(|| finished.send(Pool::Foreground.map(&items, |item| item + 1)));
            let results = has_finished.recv_timeout(Duration::from_secs(30));
            drop(closed);
            assert_eq!(results, Ok(Vec::from_iter(1..=items.len())));
        });
    }
}
