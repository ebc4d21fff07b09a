//! The shell commands that a trace suggests. Each names its records so that the caller's client finds just
//! those, and says what the policy must allow.

use deuteron_server::PlannedWrite;
use deuteron_topology::{Kind, Model, Record, RecordRef};

use super::Context;
use crate::trace::api::Need;

type Allows = Box<dyn Fn(&Model, &PlannedWrite) -> bool + Send>;
type HasRoom = Box<dyn Fn(&Model, Kind, &str) -> bool + Send>;

/// What the caller could do about a drop.
pub struct Rights {
    /// Where its new records go, unless a command names another project.
    pub project: String,
    /// Whether its client can look projects up.
    pub has_keystone: bool,
    pub allows: Allows,
    /// Whether a project's quota allows one more record.
    pub has_room: HasRoom,
}

impl Default for Rights {
    /// Those of a caller to whom no policy applies.
    fn default() -> Self {
        Self {
            project: String::new(),
            has_keystone: false,
            allows: Box::new(|_, _| true),
            has_room: Box::new(|_, _, _| true),
        }
    }
}

/// One line for a shell.
pub struct Command {
    pub(in crate::trace) text: String,
    pub(in crate::trace) need: Need,
}

impl Command {
    /// `deuteron WORDS`
    pub fn operate(words: String) -> Self {
        Self { text: format!("deuteron {words}"), need: Need::Write(PlannedWrite::Operate) }
    }

    /// `openstack WORDS`, which calls the action `name` of the record.
    pub fn action(record: impl Into<RecordRef>, name: &'static str, words: String) -> Self {
        Self::openstack(words, PlannedWrite::Action { record: record.into(), name })
    }

    /// `openstack WORDS`, which sends these attributes of the record.
    pub fn update(record: impl Into<RecordRef>, attributes: &'static [&'static str], words: String) -> Self {
        Self::openstack(words, PlannedWrite::Update { record: record.into(), attributes })
    }

    /// `openstack WORDS`, which makes a record that takes its parent's `project` or is the caller's own.
    pub fn create<T: Record>(project: &str, attributes: &'static [&'static str], words: String) -> Self {
        Self::openstack(words, PlannedWrite::Create { kind: T::KIND, project: project.into(), attributes })
    }

    /// It needs `rule` on a record that the command before it creates in `project`.
    pub fn on_new<T: Record>(
        project: &str,
        (rule, attributes): (&'static str, &'static [&'static str]),
        words: String,
    ) -> Self {
        Self::openstack(
            words,
            PlannedWrite::OnNew { kind: T::KIND, project: project.into(), rule, attributes },
        )
    }

    fn openstack(words: String, write: PlannedWrite) -> Self {
        Self { text: format!("openstack {words}"), need: Need::Write(write) }
    }
}

/// Whether a `create` command takes `--extra-property`, by which it can name a project without Keystone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExtraProperty {
    Taken,
    Lacking,
}

impl Context {
    /// `openstack NOUN set OPTIONS RECORD`, where the options send `attributes`.
    pub fn set_command<T: Record>(
        &self,
        noun: &str,
        (options, attributes): (&str, &'static [&'static str]),
        record: &T,
    ) -> Command {
        Command::update(record.id(), attributes, format!("{noun} set {options} {}", self.shell_arg(record)))
    }

    pub fn enable_command<T: Record>(&self, noun: &str, record: &T) -> Command {
        self.set_command(noun, ("--enable", &["admin_state_up"]), record)
    }

    /// `openstack NOUN create WORDS`, which makes a `T` in `project`.
    pub fn create_command<T: Record>(
        &self,
        (noun, extra): (&str, ExtraProperty),
        project: &str,
        (words, attributes): (&str, &'static [&'static str]),
    ) -> Command {
        let option = match self.rights.has_keystone {
            _ if project == self.rights.project => Some(String::new()),
            _ if !is_plain(project) => None,
            true => Some(format!(" --project {project}")),
            false => (extra == ExtraProperty::Taken)
                .then(|| format!(" --extra-property name=project_id,value={project}")),
        };
        match option {
            Some(option) => {
                Command::create::<T>(project, attributes, format!("{noun} create{option} {words}"))
            }
            None => Command { text: String::new(), need: Need::SignInTo(project.into()) },
        }
    }

    /// The record as one word of an `openstack` command: its name if that is safe and its alone, or its id.
    pub fn shell_arg<T: Record>(&self, record: &T) -> String {
        let word = record.meta().and_then(|meta| {
            // The client's search makes the caller's own default group, and then finds that too.
            let may_be_made = meta.name.starts_with("default") && meta.project_id != self.rights.project;
            let is_unique = !may_be_made && self.namesakes::<T>(&meta.name).all(|it| it.id() == record.id());
            shell_word(&meta.name).filter(|_| is_unique)
        });
        word.unwrap_or_else(|| record.id().to_string())
    }

    /// A name for a new record, by which the next command will find it alone. `stem` must be a plain word.
    pub fn new_name<T: Record>(&self, stem: &str) -> String {
        let related =
            self.model.all::<T>().filter(|it| it.meta().is_some_and(|it| it.name.starts_with(stem)));
        let taken =
            related.filter(|it| self.can_read(it.id())).filter_map(|it| Some(it.meta()?.name.as_str()));
        let taken: std::collections::HashSet<_> = taken.collect();
        let mut names =
            std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
        names.find(|name| !taken.contains(name.as_str())).unwrap_or_default()
    }

    fn namesakes<'a, T: Record>(&'a self, name: &'a str) -> impl Iterator<Item = &'a T> {
        let has_name = move |it: &&T| it.meta().is_some_and(|meta| meta.name == name);
        self.model.all::<T>().filter(has_name).filter(|it| self.can_read(it.id()))
    }

    pub fn may_run(&self, command: &Command) -> bool {
        self.whom_to_ask(&command.need).is_none()
    }

    /// A sentence that says who can do it instead, unless the caller may.
    pub(in crate::trace) fn whom_to_ask(&self, need: &Need) -> Option<String> {
        let write = match need {
            Need::Write(write) => write,
            Need::SignInTo(project) if self.access.is_operator() => {
                return Some(format!(
                    "The client cannot name the project {project:?}, so ask a member of it."
                ));
            }
            Need::SignInTo(_) => return Some(ASK_OWNER.into()),
        };
        let allows = |write: &PlannedWrite| (self.rights.allows)(&self.model, write);
        let project_of = |record| Some(self.model.stored(record)?.any_meta()?.project_id.as_str());
        let (project, in_general) = match write {
            PlannedWrite::Create { kind, project, .. } if allows(write) => {
                let name = kind.display_name();
                return (!(self.rights.has_room)(&self.model, kind, project)).then(|| {
                    format!("The project's quota allows no further {name}, so delete one or ask an admin to raise it.")
                });
            }
            _ if allows(write) => return None,
            PlannedWrite::Operate => return Some("Your roles do not allow that, so ask an admin.".into()),
            PlannedWrite::Create { kind, project, .. } => (
                Some(project.as_str()),
                PlannedWrite::Create { kind, project: project.clone(), attributes: &[] },
            ),
            &PlannedWrite::Update { record, .. } => {
                (project_of(record), PlannedWrite::Update { record, attributes: &[] })
            }
            &PlannedWrite::Action { record, .. } => (project_of(record), write.clone()),
            PlannedWrite::OnNew { project, .. } => (Some(project.as_str()), write.clone()),
        };
        Some(
            match project.filter(|project| !project.is_empty()) {
                Some(project) if project != self.rights.project => ASK_OWNER,
                Some(_) if !allows(&in_general) => {
                    "Your roles do not allow that, so ask a member of your project or the cloud's operator."
                }
                _ => "The policy does not let you do that, so ask the cloud's operator.",
            }
            .into(),
        )
    }
}

const ASK_OWNER: &str = "That is up to another project, so ask its members or the cloud's operator.";

fn is_plain(word: &str) -> bool {
    word.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
}

/// `None` for a name that could pass for an option or an id, or that not every shell quotes alike. The client
/// also tries a name as the end of a URL, where some signs would lead to another answer.
pub(in crate::trace) fn shell_word(name: &str) -> Option<String> {
    let is_quotable = |letter: char| (' '..='~').contains(&letter) && !"'\\!/?#%,".contains(letter);
    let bare = name.replace("urn:", "").replace("uuid:", "").replace(['{', '}', '-'], "");
    let bare = bare.split('.').next().unwrap_or_default();
    if bare.len() == 32 && bare.chars().all(|digit| digit.is_ascii_hexdigit()) {
        None
    } else if is_plain(name) {
        Some(name.into())
    } else {
        let starts_well = name.starts_with(|letter: char| letter.is_ascii_alphanumeric());
        (starts_well && !name.ends_with(' ') && name.chars().all(is_quotable)).then(|| format!("'{name}'"))
    }
}

#[cfg(test)]
mod tests {
    use super::shell_word;

    #[test]
    fn a_name_is_one_harmless_word_or_is_not_used() {
        assert_eq!(shell_word("web-1.a").unwrap(), "web-1.a");
        assert_eq!(shell_word("a b; $(c) `d` \"e\"").unwrap(), "'a b; $(c) `d` \"e\"'");
        let id = "0".repeat(32);
        let ids = [id.clone(), format!("urn:uuid:{id}"), format!("{id}.json")];
        let names = [
            "", "--all", "@file", "it's", "a\\", "a\nb", "\x1b[2J", "\u{202e}", ".", "..", "?a", "a/..", "a ",
        ];
        for name in names.into_iter().chain(ids.iter().map(String::as_str)) {
            assert_eq!(shell_word(name), None, "{name:?}");
        }
    }
}
