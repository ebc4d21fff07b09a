//! The syntax of oslo.config's INI files.

/// One `key = value`, with its quotes removed.
#[derive(Debug, PartialEq, Eq)]
pub struct Assignment {
    /// In lower case, except for `DEFAULT`.
    pub section: String,
    pub key: String,
    pub value: String,
    pub line: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub line: usize,
    pub reason: &'static str,
}

pub fn section_name(written: &str) -> String {
    if written.eq_ignore_ascii_case("default") { "DEFAULT".to_owned() } else { written.to_lowercase() }
}

pub fn parse(text: &str) -> Result<Vec<Assignment>, SyntaxError> {
    let mut assignments: Vec<Assignment> = Vec::new();
    let mut section = None;
    let mut may_continue = false;
    for (written, line) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let error = |reason| SyntaxError { line, reason };
        let content = written.trim();
        if content.is_empty() {
            may_continue = false;
        } else if content.starts_with(['#', ';']) {
            continue;
        } else if content.contains([super::encoding::UNREADABLE, '\0']) {
            return Err(error("this line is not UTF-8; save the file in that encoding"));
        } else if written.starts_with([' ', '\t']) {
            let continued = assignments.last_mut().filter(|_| may_continue);
            let continued =
                continued.ok_or(error("an indented line continues a value, but none is above it"))?;
            continued.value.push('\n');
            continued.value.push_str(content);
        } else if let Some(header) = content.strip_prefix('[') {
            let name = header.strip_suffix(']').map(str::trim).filter(|name| !name.is_empty());
            section = Some(section_name(name.ok_or(error("a section header looks like [name]"))?));
            may_continue = false;
        } else {
            let (key, value) = content
                .split_once(['=', ':'])
                .filter(|(key, _)| !key.is_empty())
                .ok_or(error("expected key = value, a [section] or a comment"))?;
            assignments.push(Assignment {
                section: section.clone().ok_or(error("put a section such as [DEFAULT] above this key"))?,
                key: key.trim().to_owned(),
                value: unquoted(value.trim()).to_owned(),
                line,
            });
            may_continue = true;
        }
    }
    Ok(assignments)
}

fn unquoted(value: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_operators_write() {
        let text = "\u{feff}# note\r\n[default]\r\na=1\r\n; note\r\nb : 'x = y'\r\n\r\n[OVS]\r\n\
                    c = p:q,\r\n  # note\r\n\tr:s\r\nd = \"\r\ne = f # g\r\nh =";
        let read: Vec<String> = parse(text)
            .unwrap()
            .iter()
            .map(|each| format!("{} {}.{}={}", each.line, each.section, each.key, each.value))
            .collect();
        assert_eq!(
            read,
            [
                "3 DEFAULT.a=1",
                "5 DEFAULT.b=x = y",
                "8 ovs.c=p:q,\nr:s",
                "11 ovs.d=\"",
                "12 ovs.e=f # g",
                "13 ovs.h="
            ]
        );
    }

    #[test]
    fn a_mistake_names_its_line() {
        for (text, line) in [
            ("# \u{fffd}\n[a]\nb = \u{fffd}", 3),
            ("a = 1", 1),
            ("[a", 1),
            ("[]", 1),
            ("[a]\nword", 2),
            ("[a]\n= 1", 2),
            ("[a]\nb = 1\n\n c", 4),
        ] {
            assert_eq!(parse(text).unwrap_err().line, line, "{text}");
        }
    }
}
