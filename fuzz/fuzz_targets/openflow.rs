//! Bytes from a switch.

#![no_main]

use bytes::BytesMut;
use deuteron_openflow::Message;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&kind, body)) = input.split_first() else { return };
    // Few inputs have a header whose length is right, so each is also tried behind one that has.
    let [high, low] = u16::try_from(8 + body.len()).unwrap_or(u16::MAX).to_be_bytes();
    for stream in [input, &[&[4, kind, high, low, 0, 0, 0, 1], body].concat()] {
        let mut stream = BytesMut::from(stream);
        while let Ok(Some((xid, message))) = Message::decode(&mut stream) {
            // The debug form of a flow decodes and prints it.
            std::hint::black_box(format!("{message:?}"));
            let mut encoded = BytesMut::new();
            if message.encode(xid, &mut encoded).is_ok() {
                assert!(matches!(Message::decode(&mut encoded), Ok(Some(_))) && encoded.is_empty());
            }
        }
    }
});
