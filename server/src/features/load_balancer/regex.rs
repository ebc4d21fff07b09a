//! The regular expressions of L7 rules. HAProxy runs them in PCRE2, which backtracks, and refuses its whole
//! configuration for one that it cannot read. So only a part of the syntax passes.

use super::invalid;
use crate::resource::Result;

const MAX_REPEATS: u32 = 1000;
/// PCRE2 compiles a copy of a group for each, and has room for 64 kB.
const MAX_GROUP_REPEATS: u32 = 16;

/// The rest of the pattern, or why it is refused.
type Rest<'a> = std::result::Result<&'a str, &'static str>;

/// What a repetition would apply to.
#[derive(Clone, Copy, PartialEq)]
enum Last {
    Nothing,
    Character,
    Group { has_choice: bool },
}

pub(super) fn check(pattern: &str) -> Result<()> {
    if let Err(error) = regex_lite::Regex::new(pattern) {
        return invalid(format_args!("The value is no regular expression: {error}."));
    }
    walk(pattern)
        .map(drop)
        .or_else(|why| invalid(format_args!("The regular expression is not supported: {why}.")))
}

fn walk(mut rest: &str) -> Rest<'_> {
    if !rest.is_ascii() {
        return Err("it must be ASCII");
    }
    // For each open group: whether it can match in several ways.
    let (mut groups, mut last) = (Vec::new(), Last::Nothing);
    while let Some((first, after)) = rest.split_at_checked(1) {
        let mut has_choice = false;
        (last, rest) = match first {
            "\\" if after.starts_with(['b', 'B']) => (Last::Nothing, &after[1..]),
            "\\" => (Last::Character, escape(after)?),
            "[" => (Last::Character, class(after)?),
            "(" if after.starts_with("?i)") => (Last::Nothing, &after[3..]),
            "(" => {
                groups.push(false);
                let inside = after.strip_prefix("?:").or(after.strip_prefix("?i:")).unwrap_or(after);
                if inside.starts_with('?') {
                    return Err("groups have no names, and the only flag is i");
                }
                (Last::Nothing, inside)
            }
            ")" => {
                has_choice = groups.pop().unwrap_or_default();
                (Last::Group { has_choice }, after)
            }
            "?" | "*" | "+" | "{" => {
                has_choice = true;
                let after = repetition(first, after, last)?;
                (Last::Nothing, after.strip_prefix('?').unwrap_or(after))
            }
            "|" | "^" | "$" => {
                has_choice = first == "|";
                (Last::Nothing, after)
            }
            _ => (Last::Character, after),
        };
        if let Some(group) = groups.last_mut() {
            *group |= has_choice;
        }
    }
    Ok(rest)
}

fn repetition<'a>(sign: &str, after: &'a str, last: Last) -> Rest<'a> {
    let most = match last {
        Last::Nothing => return Err("only a character, a class or a group can be repeated"),
        Last::Group { has_choice: true } if sign != "?" => {
            return Err("a repeated group cannot hold a repetition or alternatives");
        }
        Last::Group { .. } => MAX_GROUP_REPEATS,
        Last::Character => MAX_REPEATS,
    };
    if sign != "{" {
        return Ok(after);
    }
    let is_count = |text: &str| text.parse().is_ok_and(|count: u32| count <= most);
    let counted = after.split_once('}').filter(|(counts, _)| counts.split_terminator(',').all(is_count));
    counted.map(|(_, rest)| rest).ok_or("a count is at most 1000, or 16 for a group")
}

fn escape(after: &str) -> Rest<'_> {
    match after.as_bytes() {
        [b'd' | b'D' | b's' | b'S' | b'w' | b'W' | b't', ..] => Ok(&after[1..]),
        [b'x', b'0'..=b'7', low, ..] if low.is_ascii_hexdigit() => Ok(&after[3..]),
        [sign, ..] if sign.is_ascii_punctuation() && !b"<>".contains(sign) => Ok(&after[1..]),
        _ => Err(r"the escapes are \d, \s, \w, \b, their capitals, \t, \x00 to \x7f and punctuation"),
    }
}

fn class(after: &str) -> Rest<'_> {
    const BRACKETS: &str = "brackets inside a class need a backslash, and there are no POSIX classes";
    let mut rest = after.strip_prefix('^').unwrap_or(after);
    if rest.starts_with(']') {
        return Err(BRACKETS);
    }
    loop {
        rest = match rest.split_at_checked(1) {
            Some(("\\", rest)) => escape(rest)?,
            Some(("]", rest)) => {
                let inside = &after.as_bytes()[..after.len() - rest.len() - 1];
                let is_posix = matches!(inside, [first @ (b':' | b'.' | b'='), .., last] if first == last);
                return if is_posix { Err(BRACKETS) } else { Ok(rest) };
            }
            Some(("[", _)) | None => return Err(BRACKETS),
            Some((_, rest)) => rest,
        };
    }
}
