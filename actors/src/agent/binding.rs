//! An agent's binding, and the work of refreshing it.

use std::{rc::Rc, sync::Arc};

use onbook_protocol::{AgentId, Binding, Encoded, Result, ToolSet, Warning};

use crate::{
    mailbox::{BindingUpdate, Rejection, SessionLink, Write, WriteResult, unexpected_result},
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
    GoalChanged,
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
        let mut catalog = link.tenant.snapshot().catalog.clone();
        if self.stored.catalog.generation > catalog.id.generation {
            Box::pin(link.plugins.sync()).await?;
            catalog = link.tenant.snapshot().catalog.clone();
        }
        if !self.cache.is_behind(&request.goal, &catalog) {
            return Ok(Refreshed::Unchanged);
        }
        tracing::Span::current().record("generation", catalog.version.generation);
        let RefreshRequest { goal, parent_tools, .. } = request;
        let inputs = RenderInputs {
            catalog: &catalog,
            project: &project,
            first_rendered_at: self.stored.first_rendered_at,
            parent_tools: parent_tools.as_deref(),
        };
        let (cache, binding) = self.cache.refresh(&self.stored, &goal, &inputs)?;
        let update = BindingUpdate { agent, binding, cache: cache.clone(), goal };
        Ok(match link.write(Write::UpdateBinding(update.into())).await? {
            WriteResult::Binding(stored) => {
                Refreshed::Updated(Self { stored, cache }, catalog.oversized())
            }
            WriteResult::Rejected(Rejection::GoalChanged) => Refreshed::GoalChanged,
            _ => return Err(unexpected_result()),
        })
    }
}
