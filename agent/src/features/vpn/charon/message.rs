//! The messages of strongSwan's VICI protocol: trees of named values, lists and sections.

const SECTION_START: u8 = 1;
const SECTION_END: u8 = 2;
const KEY_VALUE: u8 = 3;
const LIST_START: u8 = 4;
const LIST_ITEM: u8 = 5;
const LIST_END: u8 = 6;
const MAX_DEPTH: usize = 8;

/// It has no `Debug`, since it may hold a key.
#[derive(Clone, Default, PartialEq)]
pub struct Message(Vec<(String, Element)>);

#[derive(Clone, PartialEq)]
enum Element {
    Value(String),
    List(Vec<String>),
    Section(Message),
}

impl Message {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.and(name, Element::Value(value.to_string()))
    }

    pub fn with_list(self, name: &str, items: impl IntoIterator<Item: ToString>) -> Self {
        self.and(name, Element::List(items.into_iter().map(|item| item.to_string()).collect()))
    }

    pub fn with_section(self, name: &str, section: Self) -> Self {
        self.and(name, Element::Section(section))
    }

    /// Empty if it is absent, as is a list.
    pub fn value(&self, name: &str) -> &str {
        if let Some(Element::Value(value)) = self.get(name) { value } else { "" }
    }

    pub fn list(&self, name: &str) -> &[String] {
        if let Some(Element::List(items)) = self.get(name) { items } else { &[] }
    }

    pub fn sections(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.0.iter().filter_map(|(name, element)| match element {
            Element::Section(section) => Some((name.as_str(), section)),
            _ => None,
        })
    }

    pub fn sections_in(&self, name: &str) -> impl Iterator<Item = (&str, &Self)> {
        self.sections().filter(move |(each, _)| *each == name).flat_map(|(_, section)| section.sections())
    }

    /// `None` if a name or a value is too long.
    pub fn encode(&self, bytes: &mut Vec<u8>) -> Option<()> {
        for (name, element) in &self.0 {
            match element {
                Element::Value(value) => {
                    put_name(bytes, KEY_VALUE, name)?;
                    put_value(bytes, value)?;
                }
                Element::List(items) => {
                    put_name(bytes, LIST_START, name)?;
                    for item in items {
                        bytes.push(LIST_ITEM);
                        put_value(bytes, item)?;
                    }
                    bytes.push(LIST_END);
                }
                Element::Section(section) => {
                    put_name(bytes, SECTION_START, name)?;
                    section.encode(bytes)?;
                    bytes.push(SECTION_END);
                }
            }
        }
        Some(())
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        Self::take(&mut bytes, 0)
    }

    fn take(bytes: &mut &[u8], depth: usize) -> Option<Self> {
        let mut message = Self::new();
        while let Some(&kind) = bytes.split_off_first() {
            if kind == SECTION_END {
                return (depth > 0).then_some(message);
            }
            let name = take_name(bytes)?;
            let element = match kind {
                KEY_VALUE => Element::Value(take_value(bytes)?),
                LIST_START => Element::List(take_items(bytes)?),
                SECTION_START if depth < MAX_DEPTH => Element::Section(Self::take(bytes, depth + 1)?),
                _ => return None,
            };
            message.0.push((name, element));
        }
        (depth == 0).then_some(message)
    }

    fn and(mut self, name: &str, element: Element) -> Self {
        self.0.push((name.to_owned(), element));
        self
    }

    fn get(&self, name: &str) -> Option<&Element> {
        self.0.iter().find(|(each, _)| each == name).map(|(_, element)| element)
    }
}

pub fn put_name(bytes: &mut Vec<u8>, kind: u8, name: &str) -> Option<()> {
    bytes.extend([kind, name.len().try_into().ok()?]);
    bytes.extend(name.as_bytes());
    Some(())
}

fn put_value(bytes: &mut Vec<u8>, value: &str) -> Option<()> {
    bytes.extend(u16::try_from(value.len()).ok()?.to_be_bytes());
    bytes.extend(value.as_bytes());
    Some(())
}

pub fn take_name(bytes: &mut &[u8]) -> Option<String> {
    let length = *bytes.split_off_first()?;
    take_text(bytes, length.into())
}

fn take_value(bytes: &mut &[u8]) -> Option<String> {
    let length = u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?);
    take_text(bytes, length.into())
}

fn take_text(bytes: &mut &[u8], length: usize) -> Option<String> {
    Some(String::from_utf8_lossy(bytes.split_off(..length)?).into_owned())
}

fn take_items(bytes: &mut &[u8]) -> Option<Vec<String>> {
    let mut items = Vec::new();
    loop {
        match *bytes.split_off_first()? {
            LIST_ITEM => items.push(take_value(bytes)?),
            LIST_END => return Some(items),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_comes_back_whole_or_not_at_all() {
        let inner = Message::new().with("key", "a\n}\0").with_list("list", ["", "b"]);
        let (message, mut bytes) = (Message::new().with_section("section", inner), Vec::new());
        message.encode(&mut bytes).unwrap();
        assert!(Message::decode(&bytes) == Some(message));
        assert!((1..bytes.len()).all(|length| Message::decode(&bytes[..length]).is_none()));
        assert!(Message::decode(&[SECTION_START, 0].repeat(100_000)).is_none());
        assert_eq!(Message::new().with("key", "x".repeat(1 << 16)).encode(&mut bytes), None);
    }
}
