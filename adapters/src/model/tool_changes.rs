//! Works out how a request's history of tools is sent: one list at the start, and changes among the
//! messages.

use onbook_actors::ports::Request;
use onbook_protocol::{RequestTools, ToolDefinition, ToolSet, ToolsFrom};

pub struct ToolPlan<'a> {
    /// The request's own list of tools.
    pub initial: RequestTools<'a>,
    pub changes: Vec<ToolChange<'a>>,
}

pub struct ToolChange<'a> {
    /// How many messages come before it.
    pub messages: usize,
    pub added: Vec<&'a ToolDefinition>,
    pub removed: Vec<&'a ToolDefinition>,
}

impl<'a> ToolPlan<'a> {
    /// For an API that can add, redefine and remove tools.
    pub fn with_removals(request: &Request<'a>) -> Self {
        let change = |pair: &'a [ToolsFrom]| {
            let [old, new]: [&ToolSet; 2] = [&pair[0].tools, &pair[1].tools];
            ToolChange {
                messages: pair[1].messages,
                added: definitions(new).filter(|it| old.get(&it.name) != Some(*it)).collect(),
                removed: definitions(old).filter(|it| new.get(&it.name).is_none()).collect(),
            }
        };
        Self {
            initial: request.tool_history.first().map_or(request.tools, |it| as_list(&it.tools)),
            changes: request.tool_history.windows(2).map(change).collect(),
        }
    }

    /// For an API that can only add tools. A name cannot get a second definition, so such a change
    /// replaces the list at the start.
    pub fn additions_only(request: &Request<'a>) -> Self {
        let mut plan = Self { initial: request.tools, changes: Vec::new() };
        for (index, list) in request.tool_history.iter().enumerate() {
            let declared = Vec::from_iter(plan.declared());
            let added =
                Vec::from_iter(definitions(&list.tools).filter(|it| !declared.contains(it)));
            let redefines = added.iter().any(|new| declared.iter().any(|old| old.name == new.name));
            if index == 0 || redefines {
                plan = Self { initial: as_list(&list.tools), changes: Vec::new() };
            } else if !added.is_empty() {
                plan.changes.push(ToolChange {
                    messages: list.messages,
                    added,
                    removed: Vec::new(),
                });
            }
        }
        plan
    }

    /// Every tool that the request defines somewhere.
    pub fn declared(&self) -> impl Iterator<Item = &'a ToolDefinition> {
        self.initial
            .definitions()
            .chain(self.changes.iter().flat_map(|it| it.added.iter().copied()))
    }
}

fn definitions(tools: &ToolSet) -> impl Iterator<Item = &ToolDefinition> {
    as_list(tools).definitions()
}

fn as_list(tools: &ToolSet) -> RequestTools<'_> {
    RequestTools { bound: &tools.0, mcp: &[] }
}
