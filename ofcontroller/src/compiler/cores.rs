//! Spreads pure work over the machine's cores.

use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::thread;

/// Fewer are not worth a thread.
const MIN_SHARE: usize = 1024;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// The results are in order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let run = |share: &[T]| Vec::from_iter(share.iter().map(&work));
    let mut shares = items.chunks(items.len().div_ceil(*CORES).max(MIN_SHARE));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let start = |share| thread::Builder::new().spawn_scoped(scope, move || run(share)).map_err(|_| share);
        let helpers = Vec::from_iter(shares.map(start));
        let mut results = run(own);
        for helper in helpers {
            results
                .extend(helper.map_or_else(run, |it| it.join().unwrap_or_else(|panic| resume_unwind(panic))));
        }
        results
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_mapped_in_order() {
        for count in [0, 1, MIN_SHARE, 5 * MIN_SHARE + 1] {
            let items = Vec::from_iter(0..count);
            assert_eq!(map(&items, |item| item + 1), Vec::from_iter(1..=count));
        }
    }
}
