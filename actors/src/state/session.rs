//! What the log says about a session. Only `apply` changes it.

use std::{collections::VecDeque, iter};

use onbook_protocol::{
    AgentId, ApprovedPlan, Error, ErrorCode, Grant, MessageId, Record, Result, Seq,
    SessionStartOutput, Snapshot, StagedRevert, Text, TurnKey, Usage,
};

use super::{agent::AgentState, info::SessionInfo, turns::UnfinishedTurns};

#[derive(Clone, Debug, PartialEq)]
pub struct SessionState {
    pub info: SessionInfo,
    pub main: AgentState,
    /// The other agents, oldest first.
    pub others: Vec<AgentState>,
    pub staged_revert: Option<StagedRevert>,
    /// The idempotency keys of the latest synthetic messages, oldest first.
    pub message_keys: VecDeque<(Text, MessageId)>,
    pub unfinished: UnfinishedTurns,
    /// Those of the latest turns that have one, oldest first.
    pub turn_keys: VecDeque<TurnKey>,
    /// The agent and the start of the last turn, if that failed or was interrupted.
    pub failed_turn: Option<(AgentId, Seq)>,
    /// Whether any turn ever has. Only the log has those turns.
    pub has_failures: bool,
    pub usage: Usage,
    pub grants: Vec<Grant>,
    /// The latest approved plans, the one in force last. A revert can bring an earlier one back.
    pub plans: Vec<ApprovedPlan>,
    pub session_start_outputs: Vec<SessionStartOutput>,
    /// The last record of a file change, or 0. Only a revert reads the changes themselves.
    pub last_file_change: Seq,
    pub last_snapshot: Seq,
    pub last_seq: Seq,
}

impl SessionState {
    /// A session that has no records yet.
    pub fn new(info: SessionInfo, main: AgentState) -> Self {
        Self {
            info,
            main,
            others: Vec::new(),
            staged_revert: None,
            message_keys: VecDeque::new(),
            unfinished: UnfinishedTurns::default(),
            turn_keys: VecDeque::new(),
            failed_turn: None,
            has_failures: false,
            usage: Usage::default(),
            grants: Vec::new(),
            plans: Vec::new(),
            session_start_outputs: Vec::new(),
            last_file_change: 0,
            last_snapshot: 0,
            last_seq: 0,
        }
    }

    /// The state in the snapshot record at `seq`.
    pub fn from_snapshot(stored: Snapshot, seq: Seq) -> Self {
        let Snapshot { header, title, updated, mode, plugin_updates, model, folders, .. } = stored;
        let profile = stored.profile.unwrap_or_else(|| stored.main.binding.profile.clone());
        Self {
            info: SessionInfo {
                header,
                title,
                updated,
                mode,
                plugin_updates,
                model,
                profile,
                settings: stored.settings,
                folders,
                client_tools: stored.client_tools,
                context: stored.context,
            },
            main: stored.main.into(),
            others: stored.others.into_iter().map(Into::into).collect(),
            staged_revert: stored.staged,
            message_keys: stored.keys,
            unfinished: UnfinishedTurns(stored.unfinished),
            turn_keys: stored.turn_keys,
            failed_turn: stored.failed_turn,
            has_failures: stored.has_failures,
            usage: stored.usage,
            grants: stored.allowed,
            plans: stored.plans,
            session_start_outputs: stored.session_start_outputs,
            last_file_change: stored.last_change,
            last_snapshot: seq,
            last_seq: seq,
        }
    }

    pub fn into_snapshot(self) -> Record {
        Record::Snapshot(Box::new(Snapshot {
            header: self.info.header,
            title: self.info.title,
            updated: self.info.updated,
            mode: self.info.mode,
            plugin_updates: self.info.plugin_updates,
            model: self.info.model,
            folders: self.info.folders,
            profile: Some(self.info.profile).filter(|name| *name != self.main.binding.profile),
            settings: self.info.settings,
            main: self.main.into(),
            others: self.others.into_iter().map(Into::into).collect(),
            staged: self.staged_revert,
            keys: self.message_keys,
            usage: self.usage,
            allowed: self.grants,
            plans: self.plans,
            session_start_outputs: self.session_start_outputs,
            last_change: self.last_file_change,
            client_tools: self.info.client_tools,
            unfinished: self.unfinished.0,
            turn_keys: self.turn_keys,
            failed_turn: self.failed_turn,
            has_failures: self.has_failures,
            context: self.info.context,
        }))
    }

    /// The agents, main one first.
    pub fn agents(&self) -> impl Iterator<Item = &AgentState> {
        iter::once(&self.main).chain(&self.others)
    }

    pub fn agents_mut(&mut self) -> impl Iterator<Item = &mut AgentState> {
        iter::once(&mut self.main).chain(&mut self.others)
    }

    pub fn agent(&self, id: AgentId) -> Result<&AgentState> {
        self.agents().find(|agent| agent.id == id).ok_or_else(|| {
            Error::new(ErrorCode::AgentNotFound, format!("the session has no agent {id}"))
        })
    }

    /// Whether the user has allowed a tool always. A grant for any run covers read-only runs too.
    pub fn has_grant(&self, wanted: &Grant) -> bool {
        let for_tool = |it: &&Grant| (&it.tool, &it.plugin) == (&wanted.tool, &wanted.plugin);
        self.grants.iter().filter(for_tool).any(|it| wanted.is_read_only || !it.is_read_only)
    }

    /// An agent, then its parent, and so on up.
    pub fn lineage(&self, id: AgentId) -> impl Iterator<Item = &AgentState> {
        // A parent is older than its child. Checking that ends the walk even in an imported log.
        let parent =
            |child: &&AgentState| self.agent(child.parent.filter(|id| *id < child.id)?).ok();
        iter::successors(self.agent(id).ok(), parent)
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::PluginInstance;

    use super::*;
    use crate::fixtures::{MAIN, TestSession, id};

    #[test]
    fn a_read_only_grant_covers_only_read_only_runs() {
        let grant =
            |tool: &str, is_read_only| Grant { tool: tool.to_owned(), is_read_only, plugin: None };
        let cases = [
            (grant("shell", false), grant("shell", false), true),
            (grant("shell", false), grant("shell", true), true),
            (grant("shell", true), grant("shell", true), true),
            (grant("shell", true), grant("shell", false), false),
            (grant("write", false), grant("shell", true), false),
        ];
        for (given, wanted, is_covered) in cases {
            let mut session = TestSession::new();
            session.apply(Record::ToolAllowed { grant: given.clone() });
            assert_eq!(session.state.has_grant(&wanted), is_covered, "{given:?} for {wanted:?}");
        }
    }

    #[test]
    fn a_lineage_goes_up_to_the_root_and_ends_even_in_a_cycle() {
        let mut session = TestSession::new();
        let child = session.add_agent(Some(MAIN));
        let grandchild = session.add_agent(Some(child));
        session.state.main.parent = Some(grandchild);
        let lineage = session.state.lineage(grandchild).map(|agent| agent.id).take(9);
        assert_eq!(Vec::from_iter(lineage), [grandchild, child, MAIN]);
    }

    #[test]
    fn a_grant_for_a_plugins_tool_ends_when_that_plugin_is_enabled_again_or_replaced() {
        let grant = |plugin, enabled_at| Grant {
            tool: "mcp__till__buy".to_owned(),
            is_read_only: false,
            plugin: Some(PluginInstance { id: id(plugin), enabled_at }),
        };
        let mut session = TestSession::new();
        session.apply(Record::ToolAllowed { grant: grant("shop", 2) });
        for (plugin, enabled_at, expected) in
            [("shop", 2, true), ("shop", 4, false), ("other", 2, false)]
        {
            assert_eq!(
                session.state.has_grant(&grant(plugin, enabled_at)),
                expected,
                "{plugin} {enabled_at}"
            );
        }
    }
}
