//! Policy files, and single rules.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    deuteron_server::fuzzing::policy(text);
});
