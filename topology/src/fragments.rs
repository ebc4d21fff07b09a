//! A node's store of fragments. The controller meters what each project adds, and the agent sizes the store to match.

/// Fragments a second, for each project, and as many again for its NAT. The kernel counts their memory, so their size is bounded too.
pub const KERNEL_RATE: u32 = 20_000;
pub const KERNEL_KILOBITS: u32 = 240_000;
/// For how long the kernel holds a fragment.
pub const KERNEL_SECONDS: u64 = 1;
/// The least size of its store. With 4 KiB of overhead for each fragment, those meters let in 140 MiB.
pub const KERNEL_BYTES: u64 = 512 << 20;

/// The most that Open vSwitch allows. It holds each for 15 seconds.
pub const USERSPACE_FRAGMENTS: u64 = 5000;
/// At this rate the store lasts long enough for the agent to have a project throttled.
pub const USERSPACE_RATE: u32 = 5000;
/// A fragment meets fewer of a project's zones for NAT than of its others.
pub const USERSPACE_OUTSIDE_RATE: u32 = 2500;
