//! An agent's binding, and the work of refreshing it.

use std::{rc::Rc, sync::Arc};

use onbook_protocol::{AgentId, Binding, Encoded, Result, ToolSet, Warning};

use crate::{
    mailbox::{BindingUpdate, SessionLink, Write, WriteResult},
    prompt::{BindingCache, Project, RefreshGoal, RenderInputs},
};

#[derive(Clone)]
pub struct AgentBinding {
    pub stored: Arc<Binding>,
    pub cache: BindingCache,
}

/// What a refresh needs to know of the session.
#[derive(Default)]
pub struct RefreshRequest {
    pub goal: RefreshGoal,
    pub parent_tools: Option<Encoded<ToolSet>>,
    /// `None` if the session has not read it yet.
    pub project: Option<Arc<Project>>,
}

pub enum Refreshed {
    Unchanged,
    /// With the warning that some plugins did not fit, if that is so.
    Updated(AgentBinding, Option<Warning>),
    /// The session's profile or its way of following plugins changed meanwhile, so nothing was stored.
    PolicyChanged,
}

impl AgentBinding {
    /// Renders the binding from the newest catalog, and has the session store it if it differs.
    pub async fn refresh(
        self,
        link: Rc<SessionLink>,
        agent: AgentId,
        request: RefreshRequest,
    ) -> Result<Refreshed> {
        let project = match &request.project {
            Some(project) => project.clone(),
            None => Box::pin(link.project()).await?,
        };
        // The binding is newer than this catalog: another process has committed one, or the store has
        // gone back. Only the store can say which.
        if self.stored.catalog.generation > link.tenant.snapshot().generation() {
            Box::pin(link.plugins.sync()).await?;
        }
        // The catalog is taken only now, so that the waits above cannot lead to an older binding.
        let catalog = link.tenant.snapshot().catalog.clone();
        if !self.cache.is_behind(&request.goal, &catalog) {
            return Ok(Refreshed::Unchanged);
        }
        tracing::Span::current().record("generation", catalog.version.generation);
        let RefreshRequest { goal, parent_tools, .. } = request;
        let inputs = RenderInputs {
            catalog: &catalog,
            project: &project,
            anchor: self.stored.anchor,
            parent_tools: parent_tools.as_deref(),
        };
        let (cache, binding) = self.cache.refresh(&self.stored, &goal, &inputs)?;
        let update = BindingUpdate { agent, binding, cache: cache.clone(), goal };
        Ok(match link.write(Write::UpdateBinding(update.into())).await? {
            WriteResult::Binding(stored) => {
                Refreshed::Updated(Self { stored, cache }, catalog.oversized())
            }
            _ => Refreshed::PolicyChanged,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestSession, plugin};

    #[test]
    fn a_refresh_is_needed_when_the_agent_is_behind_or_the_session_reloads() {
        let cases = [
            (RefreshKind::Follow, PluginUpdates::Live, false, false),
            (RefreshKind::Follow, PluginUpdates::Live, true, true),
            (RefreshKind::Follow, PluginUpdates::Frozen, true, false),
            (RefreshKind::Rebind, PluginUpdates::Live, false, false),
            (RefreshKind::Reload, PluginUpdates::Live, false, true),
        ];
        for (kind, policy, has_changed, expected) in cases {
            let mut session = TestSession::new();
            if has_changed {
                session.set_plugins([plugin("style", "Be brief.")]);
            }
            let binding =
                AgentBinding { stored: session.state.main.binding, cache: BindingCache::default() };
            let request = RefreshRequest { kind, policy, ..RefreshRequest::default() };
            assert_eq!(
                binding.needs_refresh(&request, &session.snapshot.catalog),
                expected,
                "{kind:?} {policy} {has_changed}"
            );
        }
    }
}
