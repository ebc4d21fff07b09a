//! Flows, matches and selectors as an operator types them.

#![no_main]

use deuteron_openflow::{Flow, Match, Selector};

libfuzzer_sys::fuzz_target!(|text: &str| {
    drop((text.parse::<Match>(), text.parse::<Selector>()));
    match text.parse::<Flow>() {
        Ok(flow) => {
            let encoded = flow.encode().expect("what parses also encodes");
            assert_eq!(encoded.decode().encode().as_ref(), Ok(&encoded));
            std::hint::black_box(encoded.to_string());
        }
        Err(error) => assert!(text[error.offset..].starts_with(&error.token), "{error}"),
    }
});
