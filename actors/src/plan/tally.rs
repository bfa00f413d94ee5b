//! Adds up what a change would do to many sessions.

use std::collections::{BTreeMap, BTreeSet};

use onbook_protocol::{
    Binding, ChangePreview, Exempt, ExemptSession, FailingSession, FailingSessions, Hash,
    PromptChange, Result, SessionId, ToolChanges,
};
use serde::{Deserialize, Serialize};

use super::outlook::{AgentOutlook, SessionOutlook, tool_changes};
use crate::{
    prompt::{ChangedSpan, SpanKey},
    state::window,
};

/// The totals of some sessions. One node sends these to another.
#[derive(Default, Serialize, Deserialize)]
pub struct PlanTotals {
    sessions: usize,
    /// The live sessions that did not answer in time.
    pub late: usize,
    prompts: Vec<PromptChange>,
    reminded: usize,
    tools: ToolChanges,
    exempt: Exempt,
    failing: FailingSessions,
    cached_tokens_lost: u64,
}

/// Counts sessions one by one. Thousands usually get the same change, whose diff is made once.
pub struct PlanTally {
    pub totals: PlanTotals,
    /// Whether an MCP server would come or go.
    has_other_servers: bool,
    /// For each change to segments: its index among the prompts, and the bytes that it starts with alike.
    spans: BTreeMap<SpanKey, (usize, usize)>,
    prompts_by_diff: BTreeMap<String, usize>,
    compared_tools: BTreeSet<(Hash, Hash)>,
}

impl PlanTally {
    pub fn new(has_other_servers: bool) -> Self {
        Self {
            totals: PlanTotals::default(),
            has_other_servers,
            spans: BTreeMap::new(),
            prompts_by_diff: BTreeMap::new(),
            compared_tools: BTreeSet::new(),
        }
    }

    pub fn add_session(&mut self, id: &SessionId, outlook: Result<SessionOutlook>) {
        self.totals.sessions += 1;
        let outlook = match outlook {
            Ok(outlook) => outlook,
            Err(error) => {
                return self
                    .totals
                    .failing
                    .add(1, [FailingSession::new(id.clone(), error.to_string())]);
            }
        };
        self.totals.reminded += usize::from(outlook.is_reminded);
        if let Some(reason) = outlook.exempt {
            self.totals.exempt.add(1, [ExemptSession::new(id.clone(), reason)]);
        }
        let prompts =
            BTreeSet::from_iter(outlook.agents.iter().filter_map(|it| self.add_agent(it)));
        for index in prompts {
            self.totals.prompts[index].add(1, [id.clone()]);
        }
    }

    /// Returns the index of the change to its prompt, if it has one.
    fn add_agent(&mut self, agent: &AgentOutlook) -> Option<usize> {
        let before = &*agent.before;
        let after = agent.after.as_ref().unwrap_or(before);
        let has_other_tools = before.tools != after.tools;
        if has_other_tools
            && self.compared_tools.insert((before.tools.text().hash(), after.tools.text().hash()))
        {
            self.totals.tools.add(tool_changes(&before.tools, &after.tools));
        }
        let change = (before.prompt != after.prompt).then(|| self.prompt_change(before, after));

        // A request has its tools first, then its system prompt, then its messages.
        let loses_tools = (has_other_tools || (agent.takes_servers && self.has_other_servers))
            && (change.is_some() || !agent.has_native_updates);
        if let Some(size) = agent.cached {
            let lost = match change {
                _ if loses_tools => size.weight(),
                Some((_, shared)) => before.prompt.len().saturating_sub(shared) + size.history,
                None => agent.rewritten_history,
            };
            self.totals.cached_tokens_lost += window::tokens(lost);
        }
        change.map(|(index, _)| index)
    }

    /// The index of the change between two prompts, and the bytes that they start with alike.
    fn prompt_change(&mut self, before: &Binding, after: &Binding) -> (usize, usize) {
        let span = ChangedSpan::new(&before.prompt, &after.prompt);
        let Self { totals, spans, prompts_by_diff, .. } = self;
        let (index, shared) = *spans.entry(span.key()).or_insert_with(|| {
            let diff = span.diff();
            let index = *prompts_by_diff.entry(diff.text).or_insert_with_key(|text| {
                totals.prompts.push(PromptChange::new(0, Vec::new(), text.clone()));
                totals.prompts.len() - 1
            });
            (index, diff.shared_bytes)
        });
        (index, span.offset + shared)
    }
}

impl PlanTotals {
    pub fn add_to(self, preview: &mut ChangePreview) {
        preview.sessions += self.sessions;
        preview.reminded += self.reminded;
        preview.tools.add(self.tools);
        preview.exempt.add(self.exempt.count, self.exempt.sessions);
        preview.failing.add(self.failing.count, self.failing.sessions);
        preview.cached_tokens_lost += self.cached_tokens_lost;

        let mut prompts = BTreeMap::new();
        for change in preview.prompts.drain(..).chain(self.prompts) {
            let empty = |diff: &String| PromptChange::new(0, Vec::new(), diff.clone());
            prompts
                .entry(change.diff)
                .or_insert_with_key(empty)
                .add(change.sessions, change.session_ids);
        }
        preview.prompts = prompts.into_values().collect();
        preview.prompts.sort_by_key(|change| std::cmp::Reverse(change.sessions));
    }
}
