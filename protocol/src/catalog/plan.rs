//! What a list of changes would do, and how two generations differ.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    diagnostic::Diagnostic,
    report::{Budget, Exempt, ItemChange, ItemDifference, MAX_LISTED_SESSIONS},
};
use crate::ids::{Generation, SessionId};

/// What a list of changes would do if it were applied now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChangePreview {
    /// The generation in force, from which the plan was made.
    pub generation: Generation,
    /// A hash of the plugins and files that it would commit.
    pub digest: String,
    /// Each plugin and tenant file that would change.
    pub changes: Vec<ItemChange>,
    /// How many live sessions were counted.
    pub sessions: usize,
    /// Each distinct change to a system prompt, the most common first. If no live session's would
    /// change, this has the change for a new session, with no sessions.
    pub prompts: Vec<PromptChange>,
    /// How many `append` sessions would keep their system prompts, and be told by a reminder.
    pub reminded: usize,
    /// The diff of the skills that sessions start with, if those would change.
    pub start_skills: Option<String>,
    /// How the tools of any agent would change.
    pub tools: ToolChanges,
    /// The room that the plugins' instructions would take.
    pub budget: Budget,
    /// The live sessions that would keep something older by choice.
    pub exempt: Exempt,
    /// The live sessions that could not follow, and so would send no request.
    pub failing: FailingSessions,
    /// An estimate of the tokens that live sessions' next requests would no longer share with their last.
    pub cached_tokens_lost: u64,
    /// Findings about the files read, what would newly run, and the sessions that were not counted.
    pub diagnostics: Vec<Diagnostic>,
}

/// One change to the system prompts of some sessions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PromptChange {
    /// How many live sessions have an agent that would get it.
    pub sessions: usize,
    /// The first 100 of them.
    pub session_ids: Vec<SessionId>,
    /// Lines that start with `-` go, those with `+` come, and those with a space stay. `@@` starts a
    /// group of them. There are no line numbers, since those differ between sessions.
    pub diff: String,
}

/// Tools by name. `mcp__NAME__*` stands for the tools of an MCP server, which is not started to list them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolChanges {
    /// Those that are new.
    pub gained: Vec<String>,
    /// Those that go.
    pub lost: Vec<String>,
    /// Those with another description or program.
    pub changed: Vec<String>,
}

/// The sessions that a change would leave unable to make a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FailingSessions {
    /// How many they are.
    pub count: usize,
    /// The first 100.
    pub sessions: Vec<FailingSession>,
}

/// One of the [`FailingSessions`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FailingSession {
    /// The session.
    pub session_id: SessionId,
    /// The error that its refresh would have.
    pub reason: String,
}

/// How two generations differ, for a new session with the default profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Comparison {
    /// Each plugin and tenant file that differs.
    pub changes: Vec<ItemChange>,
    /// The diff of the system prompt, written as in a plan, if that differs.
    pub prompt: Option<String>,
    /// The same for the skills that sessions start with.
    pub start_skills: Option<String>,
    /// How the tools differ.
    pub tools: ToolChanges,
}

crate::constructors! {
    PromptChange { sessions: usize, session_ids: Vec<SessionId>, diff: String }
    FailingSession { session_id: SessionId, reason: String }
    Comparison {
        changes: Vec<ItemChange>, prompt: Option<String>, start_skills: Option<String>,
        tools: ToolChanges
    }
}

#[doc(hidden)]
impl ChangePreview {
    /// A preview that has counted no session yet.
    pub fn new(generation: Generation, digest: String, budget: Budget) -> Self {
        Self {
            generation,
            digest,
            changes: Vec::new(),
            sessions: 0,
            prompts: Vec::new(),
            reminded: 0,
            start_skills: None,
            tools: ToolChanges::default(),
            budget,
            exempt: Exempt::default(),
            failing: FailingSessions::default(),
            cached_tokens_lost: 0,
            diagnostics: Vec::new(),
        }
    }
}

#[doc(hidden)]
impl PromptChange {
    /// Adds `count` sessions, of which some are named.
    pub fn add(&mut self, count: usize, named: impl IntoIterator<Item = SessionId>) {
        self.sessions += count;
        let room = MAX_LISTED_SESSIONS.saturating_sub(self.session_ids.len());
        self.session_ids.extend(named.into_iter().take(room));
    }
}

#[doc(hidden)]
impl FailingSessions {
    /// Adds `count` sessions, of which some are named.
    pub fn add(&mut self, count: usize, named: impl IntoIterator<Item = FailingSession>) {
        self.count += count;
        let room = MAX_LISTED_SESSIONS.saturating_sub(self.sessions.len());
        self.sessions.extend(named.into_iter().take(room));
    }
}

#[doc(hidden)]
impl ToolChanges {
    /// Each list stays sorted, with each name once.
    pub fn add(&mut self, other: Self) {
        let Self { gained, lost, changed } = self;
        for (own, names) in [(gained, other.gained), (lost, other.lost), (changed, other.changed)] {
            own.extend(names);
            own.sort();
            own.dedup();
        }
    }
}

/// The plan for people. A line that adds, removes or changes something has `+`, `-` or `~` in its third
/// column. Diagnostics are left out.
impl fmt::Display for ChangePreview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() && self.prompts.is_empty() {
            return write!(f, "No changes. The catalog is at generation {}.", self.generation);
        }
        writeln!(f, "Changes to generation {}:", self.generation)?;
        for item in &self.changes {
            let sign = match item.change {
                ItemDifference::Added | ItemDifference::Enabled => '+',
                ItemDifference::Removed | ItemDifference::Disabled => '-',
                ItemDifference::Changed => '~',
            };
            writeln!(f, "  {sign} {item}")?;
        }
        for PromptChange { sessions, diff, .. } in &self.prompts {
            match sessions {
                0 => write_diff(f, "The system prompt of a new session", diff)?,
                1 => write_diff(f, "The system prompt of 1 live session", diff)?,
                _ => {
                    write_diff(f, &format!("The system prompt of {sessions} live sessions"), diff)?
                }
            }
        }
        if let Some(diff) = &self.start_skills {
            write_diff(f, "The skills that sessions start with", diff)?;
        }
        let ToolChanges { gained, lost, changed } = &self.tools;
        let tools = [('+', gained), ('-', lost), ('~', changed)];
        let lines = tools
            .iter()
            .flat_map(|(sign, names)| names.iter().map(move |name| format!("{sign} {name}\n")));
        if self.tools != ToolChanges::default() {
            write_diff(f, "Tools", &lines.collect::<String>())?;
        }
        if self.failing.count > 0 {
            writeln!(f, "\nSessions that would send no request:")?;
        }
        for FailingSession { session_id, reason } in self.failing.sessions.iter().take(10) {
            writeln!(f, "  - {session_id}: {reason}")?;
        }
        self.write_counts(f)
    }
}

impl ChangePreview {
    fn write_counts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |kind| self.changes.iter().filter(|item| item.change == kind).count();
        let added = count(ItemDifference::Added);
        let removed = count(ItemDifference::Removed);
        let changed = self.changes.len() - added - removed;
        writeln!(f, "\nPlan: {added} to add, {changed} to change, {removed} to remove.")?;
        let Self { sessions, reminded, exempt, failing, budget, .. } = self;
        writeln!(
            f,
            "Live sessions: {sessions} counted, {reminded} told by a reminder, {} exempt, {} failing.",
            exempt.count, failing.count
        )?;
        writeln!(f, "Cached tokens lost: about {}.", self.cached_tokens_lost)?;
        write!(f, "Plugin instructions: {} of {} bytes.", budget.used, budget.limit)
    }
}

fn write_diff(f: &mut fmt::Formatter<'_>, heading: &str, diff: &str) -> fmt::Result {
    writeln!(f, "\n{heading}:")?;
    diff.lines().try_for_each(|line| writeln!(f, "  {line}"))
}
