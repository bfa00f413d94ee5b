//! The history of a tenant's plugin changes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::{ChangeKind, ItemChange, Mutation, Report};
use crate::{
    error::codes,
    ids::{Generation, PluginId, SessionId},
    time::{Moment, as_text},
};

/// How many late sessions the history names for one change, and how many failed ones.
const NAMED_SESSIONS: usize = 20;
const NAMED_ITEMS: usize = 100;

/// A mutation that changed the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct PastChange {
    /// The generation that it made. Older changes have lower keys.
    pub key: Generation,
    /// When it ended.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub at: Moment,
    /// Who asked for it.
    pub by: Author,
    /// What was done.
    pub action: Action,
    /// To which plugin. A reload, a list of changes and a rollback name none.
    pub plugin: Option<PluginId>,
    /// How it went.
    pub report: PastReport,
}

/// Who changed a catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Author {
    /// The way by which the change came.
    pub via: Via,
    /// The client's user, if it has one.
    pub user: Option<String>,
    /// The id of the client's token, if it has one. This is no secret.
    pub token: Option<String>,
}

codes! {
    /// The way by which a change came.
    Via {
        /// The Rust API.
        Host = "host",
        /// The `onbook` program's commands.
        CommandLine = "command_line",
        /// A client of the protocol.
        Client = "client",
    }
}

codes! {
    /// What a past change did.
    Action {
        /// Installed or updated a plugin.
        Install = "install",
        /// Enabled one.
        Enable = "enable",
        /// Disabled one.
        Disable = "disable",
        /// Removed one.
        Remove = "remove",
        /// Switched one of its MCP servers on or off.
        SetMcp = "set_mcp",
        /// Changed some of its settings.
        Configure = "configure",
        /// Read plugins or the tenant's files again.
        Reload = "reload",
        /// Applied several changes together.
        Apply = "apply",
        /// Brought an earlier generation back.
        Rollback = "rollback",
        /// Replaced a damaged catalog.
        Repair = "repair",
    }
}

/// What is kept of a [`Report`]. Diagnostics are not, since they can quote files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PastReport {
    /// The generation that it made.
    pub generation: Generation,
    /// What changed.
    pub kind: ChangeKind,
    /// The first 100 plugins and tenant files that changed.
    #[serde(default)]
    pub changes: Vec<ItemChange>,
    /// The generation that a rollback brought back.
    #[serde(default)]
    pub restored: Option<Generation>,
    /// How many live sessions finished converging.
    pub converged: usize,
    /// How many kept something older by choice.
    #[serde(default)]
    pub exempt: usize,
    /// The first 20 sessions that had not finished by the deadline.
    pub late: Vec<SessionId>,
    /// How many those were in all.
    pub late_count: usize,
    /// The first 20 sessions that could not converge.
    pub failed: Vec<SessionId>,
    /// How many those were in all.
    pub failed_count: usize,
    /// How long it all took.
    pub elapsed_ms: u64,
}

impl PastReport {
    #[doc(hidden)]
    pub fn of(report: &Report) -> Self {
        let first = |all: &[SessionId]| all.iter().take(NAMED_SESSIONS).cloned().collect();
        Self {
            generation: report.generation,
            kind: report.kind,
            changes: report.changes.iter().take(NAMED_ITEMS).cloned().collect(),
            restored: if let Mutation::Rollback(to) = report.mutation { Some(to) } else { None },
            converged: report.converged,
            exempt: report.exempt.count,
            late: first(&report.late),
            late_count: report.late.len(),
            failed: first(&report.failed),
            failed_count: report.failed.len(),
            elapsed_ms: report.elapsed_ms,
        }
    }
}

impl Action {
    /// What a mutation of this process did, and to which plugin.
    #[doc(hidden)]
    pub fn of(mutation: &Mutation) -> (Self, Option<PluginId>) {
        match mutation.clone() {
            Mutation::Install(id) => (Self::Install, Some(id)),
            Mutation::Enable(id) => (Self::Enable, Some(id)),
            Mutation::Disable(id) => (Self::Disable, Some(id)),
            Mutation::Remove(id) => (Self::Remove, Some(id)),
            Mutation::SetMcp { plugin, .. } => (Self::SetMcp, Some(plugin)),
            Mutation::Configure(id) => (Self::Configure, Some(id)),
            Mutation::Apply => (Self::Apply, None),
            Mutation::Rollback(_) => (Self::Rollback, None),
            Mutation::Repair => (Self::Repair, None),
            Mutation::Reload | Mutation::Elsewhere => (Self::Reload, None),
        }
    }
}

impl From<Via> for Author {
    fn from(via: Via) -> Self {
        Self { via, user: None, token: None }
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.user, &self.token) {
            (Some(user), Some(token)) => write!(f, "{user} (token {token})"),
            (Some(user), None) => f.write_str(user),
            (None, Some(token)) => write!(f, "token {token}"),
            (None, None) => f.write_str(&self.via.as_str().replace('_', " ")),
        }
    }
}

crate::constructors! {
    PastChange {
        key: Generation, at: Moment, by: Author, action: Action, plugin: Option<PluginId>,
        report: PastReport
    }
    Author { via: Via, user: Option<String>, token: Option<String> }
}
