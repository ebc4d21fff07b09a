//! Bounds-checked reading, and length-checked writing, of big-endian structures.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};

use crate::EncodeError;

pub const NICIRA: u32 = 0x0000_2320;
pub const ONF: u32 = 0x4f4e_4600;

/// What is wrong with some received bytes.
pub type Malformed = &'static str;
pub type Decoded<T> = Result<T, Malformed>;
pub type Encoded = Result<(), EncodeError>;

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..length).ok_or("it ends too early")
    }

    pub fn skip(&mut self, length: usize) -> Decoded<&mut Self> {
        self.take(length)?;
        Ok(self)
    }

    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    pub fn u8(&mut self) -> Decoded<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Decoded<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Decoded<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// An integer of up to 16 bytes.
    pub fn uint(&mut self, length: usize) -> Decoded<u128> {
        Ok(self.take(length)?.iter().fold(0, |value, &byte| value << 8 | u128::from(byte)))
    }

    /// Text in a fixed space, ended by a zero byte.
    pub fn text(&mut self, space: usize) -> Decoded<String> {
        let text = self.take(space)?.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(text).into_owned())
    }

    /// A copy of the rest, so that keeping it does not pin a connection's buffer.
    pub fn rest(&mut self) -> Bytes {
        Bytes::copy_from_slice(std::mem::take(&mut self.0))
    }

    /// A whole record that states its own length, `length_at` bytes from its start.
    pub fn record(&mut self, length_at: usize) -> Decoded<Reader<'a>> {
        let length = usize::from(Reader(self.0).skip(length_at)?.u16()?);
        if length < length_at + 2 {
            return Err("a record is shorter than its own header");
        }
        self.take(length).map(Reader)
    }

    /// The type and content of a type-length-value record, whose padding is skipped.
    pub fn property(&mut self) -> Decoded<(u16, Reader<'a>)> {
        let mut record = self.record(2)?;
        self.skip(padding(record.0.len()))?;
        let kind = record.u16()?;
        record.skip(2)?;
        Ok((kind, record))
    }

    /// Reads items until nothing is left.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        let mut items = Vec::new();
        while !self.is_empty() {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

/// Bytes that bring `length` to a multiple of 8.
pub fn padding(length: usize) -> usize {
    length.next_multiple_of(8) - length
}

pub fn checked_length(length: usize) -> Result<u16, EncodeError> {
    u16::try_from(length).map_err(|_| EncodeError::TooLong { length, limit: u16::MAX.into() })
}

pub trait Writer {
    fn zeros(&mut self, count: usize);
    /// Pads what was written since `start` to a multiple of 8 bytes.
    fn align(&mut self, start: usize);
    /// Stores the length of what was written since `start`, `length_at` bytes after it.
    fn set_length(&mut self, start: usize, length_at: usize) -> Encoded;
    /// The low `length` bytes of `value`.
    fn uint(&mut self, value: u128, length: usize);
    fn text(&mut self, text: &str, space: usize);
    /// A type-length-value record whose length includes its padding.
    fn record(&mut self, kind: u16, content: impl FnOnce(&mut Self) -> Encoded) -> Encoded;
    /// A type-length-value record whose length leaves out its padding.
    fn property(&mut self, kind: u16, content: &[u8]) -> Encoded;
}

impl Writer for BytesMut {
    fn zeros(&mut self, count: usize) {
        self.put_bytes(0, count);
    }

    fn align(&mut self, start: usize) {
        self.zeros(padding(self.len() - start));
    }

    fn set_length(&mut self, start: usize, length_at: usize) -> Encoded {
        let length = checked_length(self.len() - start)?;
        self[start + length_at..][..2].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    fn uint(&mut self, value: u128, length: usize) {
        self.put_slice(&value.to_be_bytes()[16 - length..]);
    }

    fn text(&mut self, text: &str, space: usize) {
        let length = text.floor_char_boundary(space - 1);
        self.put_slice(&text.as_bytes()[..length]);
        self.zeros(space - length);
    }

    fn record(&mut self, kind: u16, content: impl FnOnce(&mut Self) -> Encoded) -> Encoded {
        let start = self.len();
        self.put_u16(kind);
        self.zeros(2);
        content(self)?;
        self.align(start);
        self.set_length(start, 2)
    }

    fn property(&mut self, kind: u16, content: &[u8]) -> Encoded {
        let start = self.len();
        self.put_u16(kind);
        self.put_u16(checked_length(4 + content.len())?);
        self.put_slice(content);
        self.align(start);
        Ok(())
    }
}

pub fn put_duration(duration: Duration, out: &mut BytesMut) {
    out.put_u32(duration.as_secs().try_into().unwrap_or(u32::MAX));
    out.put_u32(duration.subsec_nanos());
}

pub fn read_duration(body: &mut Reader) -> Decoded<Duration> {
    Ok(Duration::new(body.u32()?.into(), body.u32()?))
}
