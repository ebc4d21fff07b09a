//! The syntax of names, by RFC 1123. Nothing else can reach a DNS or DHCP packet.

use serde_json::Value as Json;

use crate::ApiError;
use crate::resource::{Result, parse};

/// Without the final dot.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// Empty, relative, or with a final dot. The result is ASCII, in lower case.
pub fn any(json: &Json) -> Result<String> {
    let text = parse::text_or_null(json)?;
    // Nova leaves accented letters in a server's name, and fails the boot if its port refuses them.
    let name = idna::domain_to_ascii(&text).unwrap_or_else(|_| text.to_ascii_lowercase());
    if name.is_empty() {
        return Ok(name);
    }
    let labels = name.strip_suffix('.').unwrap_or(&name);
    let is_label = |label: &str| {
        (1..=MAX_LABEL).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && label.trim_matches('-') == label
    };
    if !labels.split('.').all(is_label) {
        return Err(ApiError::malformed(format_args!(
            "each part of {json} must be 1 to {MAX_LABEL} letters, digits and inner hyphens."
        )));
    }
    if labels.rsplit_once('.').is_some_and(|(_, last)| last.bytes().all(|byte| byte.is_ascii_digit())) {
        return Err(ApiError::malformed(format_args!("the last part of {json} cannot be a number.")));
    }
    check_length(&name)?;
    Ok(name)
}

pub fn domain(json: &Json) -> Result<String> {
    let name = any(json)?;
    if !name.is_empty() && !name.ends_with('.') {
        return Err(ApiError::malformed(format_args!("the domain {json} must end in a dot.")));
    }
    // Leaves room for a host's name of one letter.
    check_length(&format!("x.{name}"))?;
    Ok(name)
}

pub fn check_length(name: &str) -> Result<()> {
    if name.trim_end_matches('.').len() > MAX_NAME {
        return Err(ApiError::malformed(format_args!("A name has at most {MAX_NAME} characters: {name}")));
    }
    Ok(())
}
