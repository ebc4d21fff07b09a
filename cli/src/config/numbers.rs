//! Keys whose values are numbers within a range.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::Result;

use super::Config;

impl Config {
    /// For a key that only bounds something, which a lower bound therefore obeys too.
    pub fn at_most<T>(&self, section: &str, key: &str, allowed: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr<Err: Display> + Copy + Ord + Display,
    {
        let Some(bound) = self.get::<T>(section, key)? else { return Ok(None) };
        let (&least, &most) = (allowed.start(), allowed.end());
        if bound < least {
            return Err(self.invalid(section, key, format!("expected {least} or more")));
        }
        if bound > most {
            tracing::warn!("[{section}] {key} is taken as {most}, which is the most here");
        }
        Ok(Some(bound.min(most)))
    }
}

pub(super) fn within<T: FromStr + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
    }
}
