//! Cuts text into items. Every token is a slice of the input, so an error can say where it is.

use strum::VariantArray;

use crate::EncodeError;

/// Flow text that cannot be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{token}` at column {}: {reason}", offset + 1)]
pub struct ParseError {
    /// Bytes from the start of the text to the token.
    pub offset: usize,
    pub token: String,
    pub reason: String,
}

pub struct BadToken<'a> {
    token: &'a str,
    reason: String,
}

pub type Parsed<'a, T> = Result<T, BadToken<'a>>;

impl BadToken<'_> {
    pub fn within(self, text: &str) -> ParseError {
        let offset = self.token.as_ptr().addr().saturating_sub(text.as_ptr().addr());
        ParseError { offset, token: self.token.into(), reason: self.reason }
    }
}

pub fn bad<T>(token: &str, reason: impl Into<String>) -> Parsed<'_, T> {
    Err(BadToken { token, reason: reason.into() })
}

/// Blames `token` for what the encoder refuses.
pub fn blame<T>(token: &str, result: Result<T, EncodeError>) -> Parsed<'_, T> {
    result.or_else(|error| bad(token, error.to_string()))
}

/// `key`, `key=value`, `key:value` or `key(value)`.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub text: &'a str,
    pub key: &'a str,
    pub value: &'a str,
}

impl<'a> Item<'a> {
    fn new(text: &'a str) -> Self {
        let (key, rest) = text.split_at(text.find(['=', ':', '(']).unwrap_or(text.len()));
        let enclosed = rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        Self { text, key, value: enclosed.or(rest.get(1..)).unwrap_or(rest) }
    }

    /// Returns `meaning` for an item that takes no value.
    pub fn bare<T>(self, meaning: T) -> Parsed<'a, T> {
        if self.value.is_empty() {
            Ok(meaning)
        } else {
            bad(self.text, format!("{} takes no value", self.key))
        }
    }
}

/// Splits at the commas and spaces that are outside parentheses.
pub fn items(text: &str) -> Parsed<'_, Vec<Item<'_>>> {
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'(' => depth += 1,
            b')' if depth == 0 => return bad(&text[start..=index], "this `)` closes nothing"),
            b')' => depth -= 1,
            _ if depth == 0 && (byte == b',' || byte.is_ascii_whitespace()) => {
                items.push(Item::new(&text[start..index]));
                start = index + 1;
            }
            _ => {}
        }
    }
    if depth > 0 {
        return bad(&text[start..], "a `)` is missing");
    }
    items.push(Item::new(&text[start..]));
    items.retain(|item| !item.text.is_empty());
    Ok(items)
}

pub fn split<'a>(text: &'a str, separator: &str) -> Parsed<'a, (&'a str, &'a str)> {
    text.split_once(separator).map_or_else(|| bad(text, format!("`{separator}` is missing")), Ok)
}

/// Decimal, or hexadecimal after `0x`.
pub fn number<T: TryFrom<u128>>(text: &str) -> Parsed<'_, T> {
    let parsed = match text.strip_prefix("0x") {
        Some(digits) => u128::from_str_radix(digits, 16),
        // ovs-ofctl reads these as octal, which is seldom what was meant.
        None if text.len() > 1 && text.starts_with('0') => return bad(text, "drop the leading zero"),
        None => text.parse(),
    };
    match parsed.ok().and_then(|value| T::try_from(value).ok()) {
        Some(value) => Ok(value),
        None => bad(text, format!("expected a number of at most {} bits", 8 * size_of::<T>())),
    }
}

pub fn choice<T: Copy + VariantArray + Into<&'static str>>(text: &str) -> Parsed<'_, T> {
    let variants = || T::VARIANTS.iter().copied();
    let names = || variants().map(T::into).collect::<Vec<_>>().join(", ");
    variants()
        .find(|&it| it.into() == text)
        .map_or_else(|| bad(text, format!("expected one of {}", names())), Ok)
}
