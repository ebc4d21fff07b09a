//! What the doctor says, and in which order.

use std::borrow::Cow;

use deuteron_topology::RecordRef;
use serde::{Deserialize, Serialize};
use strum::Display;

/// The body of `GET /deuteron/v1/doctor`. What costs traffic comes first, and causes come before their effects.
#[derive(Debug, Serialize, Deserialize)]
pub struct DoctorReport {
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    pub severity: Severity,
    pub node: Option<String>,
    pub record: Option<uuid::Uuid>,
    pub problem: String,
    /// It ends with the `commands`, each on a line of its own.
    pub remedy: String,
    #[serde(default)]
    pub commands: Vec<Command>,
    /// Whether guests' packets are lost by it, or may be.
    #[serde(default)]
    pub loses_traffic: bool,
    /// A record's owner asked for it, so it is no fault of the cloud.
    #[serde(default)]
    pub is_deliberate: bool,
    /// Guests' ports or routers. If all of them are cut off, this is a mere effect, and is left out.
    #[serde(skip)]
    pub depends_on: Vec<RecordRef>,
}

/// A line for a POSIX shell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// Where root must run it. `None` for any machine that reaches the API.
    pub node: Option<String>,
    pub line: String,
}

/// In the order in which findings are listed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    StaleDatabase,
    Database,
    IsolatedServer,
    DeadServer,
    Revoked,
    DeadNode,
    DeadVswitchd,
    DeadOvsdb,
    SwitchNotReady,
    DeadAgent,
    DisconnectedBridge,
    BlockedPort,
    BrokenTunnel,
    MissingMapping,
    MissingUplink,
    BrokenPhysnet,
    SilentUpstream,
    UnderlayMtu,
    PhysnetMtu,
    NoGateway,
    RefusedFlows,
    Drift,
    FullConntrackTable,
    UplinkErrors,
    FailedBinding,
    PluggedTwice,
    StrandedInterface,
    BrokenInterface,
    InterfaceMtu,
    Unplugged,
    NoServices,
    Metadata,
    OsVif,
    NovaEvents,
    Notifications,
    NoAppliance,
    Disabled,
    Throttled,
    FullConntrack,
    StaleInterface,
    FullSubnet,
    Draining,
    Repaired,
    NotKnown,
    #[serde(untagged)]
    Feature(Cow<'static, str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    /// Packets are being lost, or requests cannot take effect.
    Error,
    /// It may be meant, or it does no harm yet.
    Warning,
}

impl Check {
    /// A feature's own check, by its name in the route's JSON.
    pub const fn feature(name: &'static str) -> Self {
        Self::Feature(Cow::Borrowed(name))
    }

    pub fn error(self, problem: String, remedy: impl Into<String>) -> Finding {
        Finding {
            check: self,
            severity: Severity::Error,
            node: None,
            record: None,
            problem,
            remedy: remedy.into(),
            commands: Vec::new(),
            loses_traffic: false,
            is_deliberate: false,
            depends_on: Vec::new(),
        }
    }

    pub fn warning(self, problem: String, remedy: impl Into<String>) -> Finding {
        Finding { severity: Severity::Warning, ..self.error(problem, remedy) }
    }

    /// Whether any one server may be the only one to know of it, though it concerns no node.
    pub fn is_of_one_server(&self) -> bool {
        matches!(self, Self::IsolatedServer | Self::SilentUpstream | Self::NovaEvents | Self::Notifications)
    }
}

impl Finding {
    pub fn on(self, host: &str) -> Self {
        Self { node: Some(host.to_owned()), ..self }
    }

    pub fn about(self, record: impl Into<RecordRef>) -> Self {
        Self { record: Some(record.into().uuid), ..self }
    }

    pub fn losing_traffic(self, loses_traffic: bool) -> Self {
        Self { loses_traffic, ..self }
    }

    pub fn depending_on(self, records: impl IntoIterator<Item: Into<RecordRef>>) -> Self {
        Self { depends_on: records.into_iter().map(Into::into).collect(), ..self }
    }

    /// Adds a command for the API. The remedy's words must lead up to it.
    pub fn run(mut self, line: String) -> Self {
        self.remedy += &format!("\n{line}");
        self.commands.push(Command { node: None, line });
        self
    }

    /// Adds a command that would do harm if the records have changed. Unless `is_confirmed`, the remedy says so instead.
    pub fn run_if(self, is_confirmed: bool, line: String) -> Self {
        let remedy = "This server's records may be out of date. Ask again when it can read the database.";
        if is_confirmed { self.run(line) } else { Self { remedy: remedy.into(), ..self } }
    }

    /// Adds a command for a node, and says where to run it.
    pub fn run_on(mut self, host: &str, line: String) -> Self {
        match self.commands.last() {
            Some(last) if last.node.as_deref() == Some(host) => {}
            Some(_) => self.remedy += &format!("\nOn {host}, run:"),
            None => self.remedy += &format!(" On {host}, run:"),
        }
        self.remedy += &format!("\n{line}");
        self.commands.push(Command { node: Some(host.to_owned()), line });
        self
    }
}

impl From<Vec<Finding>> for DoctorReport {
    fn from(mut findings: Vec<Finding>) -> Self {
        fn place(it: &Finding) -> impl Ord {
            (!it.loses_traffic, &it.check, &it.node, &it.problem)
        }
        findings.sort_by(|a, b| place(a).cmp(&place(b)));
        // Several servers may say the same.
        findings.dedup();
        Self { findings }
    }
}

/// A name as one word for a shell.
pub fn quoted(name: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and no argument can hold one.
    shlex::try_quote(name).unwrap_or("''".into())
}

/// Reads as `a, b and c`, or `a, b, c, d, e and 7 more`.
pub fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 5;
    let mut names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    if names.len() > MOST + 1 {
        let more = names.split_off(MOST).len();
        names.push(format!("{more} more"));
    }
    match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => names.concat(),
    }
}
