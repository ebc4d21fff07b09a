//! Paths, queries and bodies of the Neutron API.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    deuteron_server::fuzzing::requests(text);
});
