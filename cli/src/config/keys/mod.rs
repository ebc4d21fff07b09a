//! Every configuration key, with its default and its meaning. The manual's reference is generated from these
//! lists, and a test holds them equal to what the commands read.

mod agent;
mod server;
mod shared;

pub use agent::agent;
pub use server::server;

#[derive(Clone, Debug)]
pub struct Key {
    pub section: &'static str,
    pub name: String,
    pub default: Unset,
    /// Markdown, with links relative to `docs/reference/`.
    pub help: &'static str,
}

/// What holds when a key is not set.
#[derive(Clone, Debug)]
pub enum Unset {
    Nothing,
    /// The same as if the key had this value.
    Value(String),
    /// A description, where no value has the same effect everywhere.
    Described(&'static str),
}

/// Declares keys. A line is `name "help"`, `name = "default" "help"` or `name ~ "the default in words" "help"`.
macro_rules! keys {
    ($([$section:expr] $($name:ident $(= $value:literal)? $(~ $described:literal)? $help:literal)+)+) => {
        vec![$($($crate::config::keys::Key {
            section: $section,
            name: stringify!($name).into(),
            default: None$(.or(Some($crate::config::keys::Unset::Value($value.into()))))?
                $(.or(Some($crate::config::keys::Unset::Described($described))))?
                .unwrap_or($crate::config::keys::Unset::Nothing),
            help: $help,
        }),+),+]
    };
}
pub(crate) use keys;
