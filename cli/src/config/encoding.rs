//! From a file's bytes to text, however an editor saved it.

/// What stands for bytes that are not UTF-8. They do no harm in a comment.
pub const UNREADABLE: char = char::REPLACEMENT_CHARACTER;

/// With no byte order mark, and with `\n` between lines.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_and_line_ends_leave_no_trace() {
        let text = "\u{feff}a\r\né\rb\n";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        for bytes in [Vec::from(text), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(decode(&bytes), "a\né\nb\n");
        }
    }
}
