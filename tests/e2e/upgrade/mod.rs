//! A cloud that an earlier build made, taken over by the build under test. `DEUTERON_OLD_BIN` names the earlier one.

mod cloud;
mod features;
mod flows;
mod release;
mod snapshot;

use std::path::PathBuf;

fn old_binary() -> PathBuf {
    std::env::var_os("DEUTERON_OLD_BIN").expect("DEUTERON_OLD_BIN is not set: run this by make").into()
}
