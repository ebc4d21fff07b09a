//! The keys that are set, and their values.
//!
//! Every getter takes a section and a key, and answers `None` when the key is not set.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow};

use super::{encoding, ini};

/// A value is left out of error messages when its key holds one of these words.
const SECRET_WORDS: [&str; 5] = ["password", "secret", "token", "connection", "url"];

#[derive(Debug, Default)]
pub struct Config {
    /// By section and key. A later value replaces an earlier one.
    pub(super) entries: BTreeMap<(String, String), Entry>,
    /// For references to keys of `[DEFAULT]` that are not set.
    pub(super) defaults: BTreeMap<&'static str, String>,
    /// Where the files lie.
    pub(super) folders: Vec<PathBuf>,
    /// Every section and key that a getter was called for.
    #[cfg(test)]
    pub asked: std::cell::RefCell<std::collections::BTreeSet<(String, String)>>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) value: String,
    /// A file and line, or an environment variable.
    origin: String,
    pub(super) was_read: Cell<bool>,
    /// The values that this one has replaced.
    earlier: Vec<String>,
}

impl Config {
    /// Reads the files in order, and then the environment. A folder stands for its `*.conf`.
    pub(super) fn load(paths: &[PathBuf]) -> Result<Self> {
        let mut config = Self::default();
        for path in paths {
            let mut files = if path.is_dir() { files_in(path)? } else { vec![path.clone()] };
            files.retain(|file| file == path || file.extension().is_some_and(|end| end == "conf"));
            for file in files {
                let bytes = std::fs::read(&file)
                    .with_context(|| format!("cannot read the configuration file {}", file.display()))?;
                config.add_file(&file.display().to_string(), &encoding::decode(&bytes))?;
                config.folders.extend(file.parent().map(PathBuf::from));
            }
        }
        for (name, value) in std::env::vars_os() {
            config.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        Ok(config)
    }

    pub fn add_file(&mut self, file: &str, text: &str) -> Result<()> {
        let assignments =
            ini::parse(text).map_err(|error| anyhow!("{file}:{}: {}", error.line, error.reason))?;
        for ini::Assignment { section, key, value, line } in assignments {
            self.set(section, key, value, format!("{file}:{line}"));
        }
        Ok(())
    }

    pub(super) fn add_variable(&mut self, name: &str, value: &str) {
        if let Some((section, key)) = name.strip_prefix("OS_").and_then(|rest| rest.split_once("__")) {
            let origin = format!("environment variable {name}");
            self.set(ini::section_name(section), key.to_lowercase(), value.to_owned(), origin);
        }
    }

    pub(super) fn set(&mut self, section: String, key: String, value: String, origin: String) {
        let old = self.entries.remove(&(section.clone(), key.clone()));
        let earlier = old.map(|old| [old.earlier, vec![old.value]].concat()).unwrap_or_default();
        self.entries.insert((section, key), Entry { value, origin, was_read: Cell::new(false), earlier });
    }

    pub(super) fn entry(&self, section: &str, key: &str) -> Option<&Entry> {
        self.entries.get(&(section.to_owned(), key.to_owned()))
    }

    fn text(&self, section: &str, key: &str) -> Result<Option<String>> {
        #[cfg(test)]
        self.asked.borrow_mut().insert((section.into(), key.into()));
        self.substituted(section, key, 0, &mut 0).map_err(|reason| self.invalid(section, key, reason))
    }

    /// An empty value counts as not set.
    pub fn get<T: FromStr<Err: Display>>(&self, section: &str, key: &str) -> Result<Option<T>> {
        self.get_with(section, key, str::parse)
    }

    /// As [`Self::get`], with a parser whose error is the reason shown to the operator.
    pub fn get_with<T, E: Display>(
        &self,
        section: &str,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let text = self.text(section, key)?.filter(|text| !text.trim().is_empty());
        text.map(|text| parse(text.trim()).map_err(|reason| self.invalid(section, key, reason))).transpose()
    }

    /// As [`Self::get`], but spaces inside the quotes count.
    pub fn secret(&self, section: &str, key: &str) -> Result<Option<String>> {
        let text = self.text(section, key)?.filter(|text| !text.trim().is_empty());
        Ok(text.map(|text| text.trim_start_matches('\n').to_owned()))
    }

    pub fn boolean(&self, section: &str, key: &str) -> Result<Option<bool>> {
        self.get_with(section, key, boolean)
    }

    /// Items divided by commas. An empty value is an empty list.
    pub fn list<T, E: Display>(
        &self,
        section: &str,
        key: &str,
        parse_item: impl FnMut(&str) -> Result<T, E>,
    ) -> Result<Option<Vec<T>>> {
        let Some(text) = self.text(section, key)? else { return Ok(None) };
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let parsed: Result<Vec<T>, E> = items.map(parse_item).collect();
        parsed.map(Some).map_err(|reason| self.invalid(section, key, reason))
    }

    /// For a key that is repeated to give it several values. The environment replaces them all.
    pub fn every(&self, section: &str, key: &str) -> Result<Vec<String>> {
        let in_file = self.entry(section, key).filter(|entry| !entry.origin.starts_with("environment "));
        let earlier = in_file.into_iter().flat_map(|entry| entry.earlier.iter().cloned());
        Ok(earlier.filter(|value| !value.is_empty()).chain(self.get(section, key)?).collect())
    }

    /// A list of `name:value`, with no name twice.
    pub fn dict(&self, section: &str, key: &str) -> Result<Option<BTreeMap<String, String>>> {
        let mut dict = BTreeMap::new();
        let items = self.list(section, key, |item| {
            let (name, value) = item
                .split_once(':')
                .map(|(name, value)| (name.trim(), value.trim()))
                .filter(|(name, value)| !name.is_empty() && !value.is_empty())
                .ok_or("expected name:value, with commas between the pairs".to_owned())?;
            match dict.insert(name.to_owned(), value.to_owned()) {
                None => Ok(()),
                Some(_) => Err(format!("{name} appears twice")),
            }
        })?;
        Ok(items.map(|_| dict))
    }

    /// The error for a value that cannot be used, naming where it was set.
    pub fn invalid(&self, section: &str, key: &str, reason: impl Display) -> Error {
        match self.entry(section, key) {
            None => anyhow!("[{section}] {key}: {reason}"),
            Some(Entry { origin, .. }) if SECRET_WORDS.iter().any(|word| key.contains(word)) => {
                anyhow!("{origin}: [{section}] {key}: {reason}")
            }
            Some(Entry { origin, value, .. }) => anyhow!("{origin}: [{section}] {key} = {value:?}: {reason}"),
        }
    }

    pub fn unread(&self) -> Vec<String> {
        let unread = self.entries.iter().filter(|(_, entry)| !entry.was_read.get());
        unread.map(|((section, key), _)| format!("[{section}] {key}")).collect()
    }

    /// Call this once, after every setting has been read.
    pub fn warn_of_unread(&self) {
        let unread = self.unread();
        if !unread.is_empty() {
            tracing::warn!("these settings have no effect here: {}", unread.join(", "));
        }
    }
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true, yes, on, 1, false, no, off or 0"),
    }
}

/// In the order of their names, without the hidden ones.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let entries = entries.with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let shown = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<_> = shown.map(|entry| entry.path()).filter(|path| !path.is_dir()).collect();
    files.sort();
    Ok(files)
}
