//! The packets of guests that reach the service namespace.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    deuteron_agent::fuzzing::packet(input);
});
