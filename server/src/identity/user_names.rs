//! Whether Keystone might take two user names for one.
//!
//! Its database or directory decides that, and most ignore case, accents, width and invisible characters.
//! Their tables differ, so a character that is not surely distinct may stand for any other.

use std::ops::RangeInclusive;

use unicode_normalization::UnicodeNormalization;

/// The combining marks after these are small letters, which some collations read as such.
const ACCENTS: RangeInclusive<char> = '\u{300}'..='\u{362}';
/// The plain letters of Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, Hangul, kana and Han.
const OTHER_SCRIPTS: [RangeInclusive<char>; 11] = [
    '\u{3b1}'..='\u{3c9}',
    '\u{430}'..='\u{44f}',
    '\u{5d0}'..='\u{5ea}',
    '\u{627}'..='\u{63a}',
    '\u{641}'..='\u{64a}',
    '\u{905}'..='\u{939}',
    '\u{e01}'..='\u{e2e}',
    '\u{1100}'..='\u{1112}',
    '\u{3041}'..='\u{3096}',
    '\u{30a1}'..='\u{30fa}',
    '\u{4e00}'..='\u{9fff}',
];
/// As `æ` may stand for `ae`.
const MAX_EXPANSION: usize = 2;

#[derive(Clone, Hash)]
pub(super) struct UserName(Vec<char>);

impl UserName {
    pub fn new(name: &str) -> Self {
        let is_ignored = |it: &char| it.is_whitespace() || it.is_control() || ACCENTS.contains(it);
        Self(name.nfkd().flat_map(char::to_lowercase).filter(|it| !is_ignored(it)).collect())
    }

    pub fn may_be(&self, other: &Self) -> bool {
        let is_vague = |it: &char| !it.is_ascii() && !OTHER_SCRIPTS.iter().any(|script| script.contains(it));
        let (ours, theirs) = (&self.0, &other.0);
        // Whether so many characters of ours may be read as so many of theirs.
        let mut agree = vec![vec![false; theirs.len() + 1]; ours.len() + 1];
        for i in 0..=ours.len() {
            for j in 0..=theirs.len() {
                let (our, their) = (ours[..i].last(), theirs[..j].last());
                agree[i][j] = i + j == 0
                    || our.is_some() && our == their && agree[i - 1][j - 1]
                    || our.is_some_and(is_vague) && (0..=j.min(MAX_EXPANSION)).any(|n| agree[i - 1][j - n])
                    || their.is_some_and(is_vague) && (0..=i.min(MAX_EXPANSION)).any(|n| agree[i - n][j - 1]);
            }
        }
        agree[ours.len()][theirs.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_agree_and_other_names_do_not() {
        let agree = |a, b| UserName::new(a).may_be(&UserName::new(b));
        for name in [
            "NOVA ",
            "nóva",
            "no\u{301}va",
            "nøva",
            "ｎｏｖａ",
            "no\u{200b}v\0a",
            "nov\u{363}",
            "n\u{640}ova",
        ] {
            assert!(agree(name, "nova") && agree("nova", name), "{name}");
        }
        assert!(agree("ßervice", "service") && agree("glaß", "glass"));
        for name in ["", "nov", "novak", "Éva", "søren", "иван", "田中", "김민", "nova2"] {
            assert!(!agree(name, "nova"), "{name}");
        }
    }
}
