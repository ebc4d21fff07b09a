//! A stream from `ovsdb-server`, which must give the same messages however it is cut.

#![no_main]

#[path = "../../ovsdb/src/framing.rs"]
mod framing;

const MAX_BYTES: usize = 200;

/// Ends in `None` if the stream is refused.
fn messages(stream: &[u8], chunk_size: usize) -> Vec<Option<Vec<u8>>> {
    let (mut framer, mut found) = (framing::Framer::default(), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        framer.push(chunk);
        while let Some(message) = framer.pop(MAX_BYTES).transpose() {
            found.push(message.ok().map(Vec::from));
            if found.last() == Some(&None) {
                return found;
            }
        }
    }
    found
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let whole = messages(stream, usize::MAX);
    assert!([1, 7].iter().all(|&size| messages(stream, size) == whole));
    assert!(whole.iter().flatten().all(|message| message.len() <= MAX_BYTES));
    if stream.len() <= MAX_BYTES && serde_json::from_slice::<serde_json::Map<_, _>>(stream).is_ok() {
        assert_eq!(whole, [Some(stream.trim_ascii().to_vec())]);
    }
});
