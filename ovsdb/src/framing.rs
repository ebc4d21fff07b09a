//! Cuts a byte stream into JSON objects, for OVSDB has no framing of its own.

use std::io;

#[derive(Default)]
pub struct Framer {
    buffer: Vec<u8>,
    /// Where the unfinished message starts, and how far it has been read.
    start: usize,
    scanned: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Framer {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.scanned -= self.start;
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole message, if it has arrived.
    pub fn pop(&mut self, max_bytes: usize) -> io::Result<Option<&[u8]>> {
        while let Some(&byte) = self.buffer.get(self.scanned) {
            self.scanned += 1;
            if self.scanned - self.start > max_bytes {
                return Err(io::Error::other(format!("a message is larger than {max_bytes} bytes")));
            }
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                _ if self.in_string => self.in_string = byte != b'"',
                b'{' => self.depth += 1,
                _ if self.depth == 0 && byte.is_ascii_whitespace() => self.start = self.scanned,
                _ if self.depth == 0 => return Err(io::Error::other("the peer does not speak OVSDB")),
                b'"' => self.in_string = true,
                b'}' => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        let start = std::mem::replace(&mut self.start, self.scanned);
                        return Ok(Some(&self.buffer[start..self.scanned]));
                    }
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_being_cut_anywhere() {
        let messages = [r#"{"a":"}\"{\\","b":{"c":[{}]}}"#, "{}", r#"{"é":"\\\""}"#];
        let stream = format!("{}\n {}{}", messages[0], messages[1], messages[2]);
        for size in 1..=stream.len() {
            let mut framer = Framer::default();
            let mut found = Vec::new();
            for chunk in stream.as_bytes().chunks(size) {
                framer.push(chunk);
                while let Some(message) = framer.pop(messages[0].len()).unwrap() {
                    found.push(String::from_utf8(message.to_vec()).unwrap());
                }
            }
            assert_eq!(found, messages);
        }
    }

    #[test]
    fn garbage_and_oversized_messages_are_errors() {
        for stream in ["HTTP/1.1 400", "}", "[1]", r#"{"never":"ends"#] {
            let mut framer = Framer::default();
            framer.push(stream.as_bytes());
            assert!(framer.pop(8).is_err(), "{stream}");
        }
    }
}
