//! Configuration files, read by every getter.

#![no_main]

#[path = "../../cli/src/config/encoding.rs"]
mod encoding;
#[path = "../../cli/src/config/ini.rs"]
mod ini;
#[path = "../../cli/src/config/substitute.rs"]
mod substitute;
#[allow(dead_code)]
#[path = "../../cli/src/config/values.rs"]
mod values;

use values::Config;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut config = Config::default();
    if config.add_file("fuzzed.conf", &encoding::decode(bytes)).is_err() {
        return;
    }
    for name in config.unread() {
        let Some((section, key)) = name[1..].split_once("] ") else { continue };
        drop((config.boolean(section, key), config.dict(section, key), config.every(section, key)));
    }
});
