//! The allocator, and when it may use huge pages.

use std::time::Duration;

use nix::sys::prctl::set_thp_disable;
use nix::sys::resource::{UsageWho, getrusage};

const LARGE_KIBIBYTES: i64 = 128 << 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// The system's took a fifth of a busy server's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Huge pages would triple the memory of an agent. Call this before anything is allocated.
pub fn use_small_pages() {
    // A refusal only costs memory.
    let _ = set_thp_disable(true);
}

/// A large cloud's records are read at random, which is faster on huge pages, and wastes little of them.
pub async fn use_huge_pages_once_large() {
    while getrusage(UsageWho::RUSAGE_SELF).is_ok_and(|usage| usage.max_rss() < LARGE_KIBIBYTES) {
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
    let _ = set_thp_disable(false);
}
