//! The store on each real database. The cases that need requests are in `server/tests/api/store/`.

mod engine;
mod harness;
mod opening;
mod store;
mod tcp;
mod writing;
