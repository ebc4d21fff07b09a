//! How records are named to the viewer, in sentences and in shell commands.

use deuteron_topology::{FloatingIp, Id, Label, Port, Record, RecordRef};

use super::Context;
use crate::trace::RecordLink;

impl Context {
    /// Such as `security group web`.
    pub fn name(&self, record: impl Into<RecordRef>) -> String {
        let record = record.into();
        if let Some(name) = self.service_name(record) {
            return name;
        }
        let kind = record.kind.display_name();
        let Some(stored) = self.model.stored(record).filter(|_| self.can_read(record)) else {
            return format!("another project's {kind}");
        };
        let label = Label::of(stored);
        match stored.downcast::<FloatingIp>() {
            Some(floating) => format!("{kind} {}", floating.address),
            None if label.name.is_empty() => format!("{kind} {:.8}", label.id.to_string()),
            None => label.to_string().replacen(&label.kind, &kind, 1),
        }
    }

    /// The router, floating IP or record of a feature that the port stands for, or else the port.
    pub fn owner_of(&self, port: &Port) -> RecordRef {
        let floating = self.floating_of(port).map(|floating| floating.id.into());
        floating
            .or(self.virtual_port_owner(port))
            .or(self.router_of(port).map(|router| router.id.into()))
            .unwrap_or(port.id.into())
    }

    pub fn link_to(&self, record: RecordRef) -> Option<RecordLink> {
        let Label { kind, name, id, .. } =
            Label::of(self.model.stored(record).filter(|_| self.can_read(record))?);
        Some(RecordLink { kind, id: Id::new(id), name })
    }

    /// The record as one word of an `openstack` command: its name if that is safe and its alone, or its id.
    pub fn shell_arg<T: Record>(&self, record: &T) -> String {
        let name_of = |record: &T| record.meta().map(|meta| meta.name.clone()).unwrap_or_default();
        let name = name_of(record);
        let has_same_name = |other: &T| {
            other.meta().is_some_and(|meta| meta.name == name)
                && other.id() != record.id()
                && self.can_read(other.id())
        };
        let word = shell_word(&name).filter(|_| !self.model.all().any(has_same_name));
        word.unwrap_or_else(|| record.id().to_string())
    }

    /// The option with which an operator creates a record in `project`. It is empty without Keystone.
    pub fn project_option(&self, project: &str) -> String {
        let is_keystones = project.len() == 32 && project.chars().all(|digit| digit.is_ascii_hexdigit());
        if self.access.is_operator() && is_keystones {
            format!(" --project {project}")
        } else {
            String::new()
        }
    }
}

/// `None` for a name that could pass for an option or an id, or that not every shell quotes alike.
fn shell_word(name: &str) -> Option<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    let is_quotable = |letter: char| (' '..='~').contains(&letter) && !"'\\!".contains(letter);
    if name.is_empty() || name.starts_with(['-', '@']) || name.parse::<Id<()>>().is_ok() {
        None
    } else if name.chars().all(is_plain) {
        Some(name.into())
    } else {
        name.chars().all(is_quotable).then(|| format!("'{name}'"))
    }
}

#[cfg(test)]
mod tests {
    use super::shell_word;

    #[test]
    fn a_name_is_one_harmless_word_or_is_not_used() {
        assert_eq!(shell_word("web-1.a").unwrap(), "web-1.a");
        assert_eq!(shell_word("a b; $(c) `d`").unwrap(), "'a b; $(c) `d`'");
        for name in ["", "--all", "it's", "a\\", "a\nb", "\x1b[2J", "\u{202e}", &"0".repeat(32)] {
            assert_eq!(shell_word(name), None, "{name:?}");
        }
    }
}
