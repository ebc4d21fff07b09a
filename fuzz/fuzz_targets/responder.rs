//! Packets that a switch sends to the controller.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    deuteron_ofcontroller::fuzzing::packet(input);
});
