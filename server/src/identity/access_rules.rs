//! The access rules that restrict an application credential to certain requests.

use axum::http::Method;
use serde::Deserialize;

/// Bounds the time that one request spends on its rules, which their author chooses freely.
const MAX_STEPS: usize = 4_000_000;

#[derive(Deserialize)]
pub(super) struct AccessRule {
    service: String,
    method: String,
    path: String,
}

/// The parts of a request that access rules match.
pub(crate) struct Call<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    /// The type of another service whose API this path belongs to.
    pub other_service: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn get(path: &'a str) -> Self {
        Self { method: &Method::GET, path, other_service: None }
    }

    pub(super) fn is_allowed_by(&self, rules: &[AccessRule], service_type: &str) -> bool {
        let is_ours = |service: &str| service == service_type || self.other_service == Some(service);
        let mut steps = MAX_STEPS;
        (rules.iter().filter(|rule| rule.method == self.method.as_str() && is_ours(&rule.service)))
            .any(|rule| matches(&rule.path, self.path.as_bytes(), &mut steps) == Some(true))
    }
}

enum PatternToken {
    Byte(u8),
    /// `*` or `{name}`: one byte or more, and no slash.
    InSegment,
    /// `**`
    Anything,
}

fn next_token(pattern: &[u8]) -> Option<(PatternToken, &[u8])> {
    Some(match pattern {
        [] => return None,
        [b'*', b'*', rest @ ..] => (PatternToken::Anything, rest),
        [b'*', rest @ ..] => (PatternToken::InSegment, rest),
        [b'{', rest @ ..] if rest.contains(&b'}') => {
            (PatternToken::InSegment, rest.splitn(2, |&byte| byte == b'}').last()?)
        }
        [byte, rest @ ..] => (PatternToken::Byte(*byte), rest),
    })
}

/// `None` when the steps run out.
fn matches(pattern: &str, path: &[u8], steps: &mut usize) -> Option<bool> {
    // For each length, whether the pieces so far match that much of the path.
    let mut fits = vec![false; path.len() + 1];
    fits[0] = true;
    let mut pattern = pattern.as_bytes();
    while let Some((token, rest)) = next_token(pattern).filter(|_| fits.contains(&true)) {
        *steps = steps.checked_sub(fits.len())?;
        let mut fitted = fits[0];
        fits[0] &= matches!(token, PatternToken::Anything);
        for (at, &byte) in path.iter().enumerate() {
            let fits_now = match token {
                PatternToken::Byte(wanted) => fitted && byte == wanted,
                PatternToken::InSegment => (fitted || fits[at]) && byte != b'/',
                PatternToken::Anything => fits[at] || fits[at + 1],
            };
            fitted = std::mem::replace(&mut fits[at + 1], fits_now);
        }
        pattern = rest;
    }
    Some(fits[path.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_mean_what_they_do_to_keystonemiddleware() {
        for (pattern, fitting, others) in [
            ("/v2.0/ports", "/v2.0/ports", "/v2.0/ports/ /v2.0/port /v2x0/ports /a/v2.0/ports"),
            ("/a/*", "/a/b /a/bcd", "/a/ /a /a/b/ /a/b/c"),
            ("/a/{id}/b", "/a/1/b /a/123/b", "/a//b /a/1/2/b"),
            ("/a/**", "/a/ /a/b /a/b/c/", "/a /b/a/"),
            ("/**/c*d", "/a/b/cdd //cxd", "/a/cd /a/c/d"),
            ("/a/{", "/a/{", "/a/b"),
        ] {
            for (paths, wanted) in [(fitting, true), (others, false)] {
                for path in paths.split(' ') {
                    assert_eq!(
                        matches(pattern, path.as_bytes(), &mut 1000),
                        Some(wanted),
                        "{pattern} {path}"
                    );
                }
            }
        }
    }

    #[test]
    fn rules_that_take_too_long_allow_nothing() {
        let rule = |path: String| AccessRule { service: "network".into(), method: "GET".into(), path };
        let path = "a".repeat(10_000);
        let call = Call::get(&path);
        let slow = || rule("**".repeat(100) + "b");
        assert!(call.is_allowed_by(&[slow(), rule("**".into())], "network"));
        assert!(!call.is_allowed_by(&[slow(), slow(), slow(), slow(), rule("**".into())], "network"));
    }
}
