//! `$name`, `$section.name`, either in braces, and `$$` or `\$` in values.

use super::{Config, ini};

const MAX_DEPTH: usize = 16;
/// References to empty values add no length, yet multiply at each level.
const MAX_REFERENCES: usize = 10_000;
const MAX_LENGTH: usize = 1 << 20;

impl Config {
    /// The key's value with its references replaced. Each key on the way counts as read.
    pub(super) fn substituted(
        &self,
        section: &str,
        key: &str,
        depth: usize,
        followed: &mut usize,
    ) -> Result<Option<String>, String> {
        let Some(entry) = self.entry(section, key) else { return Ok(None) };
        entry.was_read.set(true);
        if depth > MAX_DEPTH {
            return Err(format!("${key} refers to itself, or references nest more than {MAX_DEPTH} deep"));
        }
        let mut value = String::new();
        let written = entry.value.replace("\\$", "$$");
        let mut rest = written.as_str();
        while let Some((plain, after)) = rest.split_once('$') {
            value.push_str(plain);
            if let Some((name, after)) = self.reference(after) {
                value.push_str(&self.referred(section, name, depth + 1, followed)?);
                rest = after;
            } else {
                value.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
            if value.len() > MAX_LENGTH {
                return Err(format!("its references expand to more than {MAX_LENGTH} bytes"));
            }
        }
        Ok(Some(value + rest))
    }

    fn referred(
        &self,
        section: &str,
        name: &str,
        depth: usize,
        followed: &mut usize,
    ) -> Result<String, String> {
        *followed += 1;
        if *followed > MAX_REFERENCES {
            return Err(format!("it leads to more than {MAX_REFERENCES} references"));
        }
        let (section, key) = match name.split_once('.') {
            Some((section, key)) => (ini::section_name(section), key),
            None if self.entry(section, name).is_some() => (section.to_owned(), name),
            None => ("DEFAULT".to_owned(), name),
        };
        let default = || self.defaults.get(key).filter(|_| section == "DEFAULT").cloned();
        // The name is left out, for it may be the tail of a password.
        self.substituted(&section, key, depth, followed)?.or_else(default).ok_or_else(|| {
            "a $name in it refers to a key that is not set; write $$ for a dollar sign".to_owned()
        })
    }

    /// Splits the text after a `$` into the name that it starts with, and the rest.
    fn reference<'t>(&self, text: &'t str) -> Option<(&'t str, &'t str)> {
        let (name, rest) = match text.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => {
                let (first, rest) = split_word(text);
                // In `$host.example`, the dot is plain text.
                let key = rest.strip_prefix('.').map(|rest| split_word(rest).0);
                let key = key.filter(|key| self.entry(&ini::section_name(first), key).is_some());
                text.split_at(first.len() + key.map_or(0, |key| 1 + key.len()))
            }
        };
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_').then_some((name, rest))
    }
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}
