//! The filters of packet captures.

#![no_main]

use deuteron_protocol::capture::Filter;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // An agent would close its connection on a filter that it cannot decode.
    if let Ok(filter) = text.parse::<Filter>() {
        assert_eq!(serde_json::from_str::<Filter>(&serde_json::to_string(&filter).unwrap()).unwrap(), filter);
    }
});
