//! The agent actor. Its turns and refreshes run beside its mailbox, never in it.

use std::{rc::Rc, sync::Arc};

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, MessageResult, Recipient,
    ResponseActFuture, WrapFuture, fut,
};
use onbook_protocol::{AgentId, Error, ErrorCode, Outcome, Rebinding, Record, Result, Warning};
use tracing::{Instrument, field};

use super::{
    footing::{Demand, Following, Footing},
    messages::{GetFooting, Refresh, Run, Stop},
    requester::Requester,
    turn,
};
use crate::{
    prompt::{Catalog, Place},
    scope::{Petition, Scope, refresh_failed},
};

pub struct Agent {
    id: AgentId,
    scope: Rc<Scope>,
    session: Recipient<Petition>,
    footing: Footing,
    /// The lists of skipped plugins that it has warned about.
    oversized: Vec<Warning>,
    /// Whether it has warned that its profile is gone. The name never changes.
    missed_profile: bool,
}

impl Agent {
    pub fn new(
        id: AgentId,
        scope: Rc<Scope>,
        session: Recipient<Petition>,
        footing: Footing,
    ) -> Self {
        Self { id, scope, session, footing, oversized: Vec::new(), missed_profile: false }
    }

    /// Warns, once for each list of plugins, that their text was left out of this agent's prompt.
    pub fn note_skipped(&mut self, catalog: &Catalog) {
        if let Some(warning) = catalog.oversized().filter(|new| !self.oversized.contains(new)) {
            self.scope.warn(self.id, warning.clone());
            self.oversized.push(warning);
        }
    }

    fn refreshed(&mut self, demand: Demand, result: Result<Option<Refreshed>>) -> Result<()> {
        match result {
            Ok(None) => self.footing.failure = None,
            Ok(Some(Refreshed { footing, catalog })) => {
                self.footing = footing;
                self.note_skipped(&catalog);
            }
            // It was ended while it waited for the pen.
            Err(cause) if cause.code() == ErrorCode::AgentNotFound => {}
            Err(cause) => {
                let is_missing = cause.code() == ErrorCode::ProfileNotFound;
                if !(is_missing && std::mem::replace(&mut self.missed_profile, true)) {
                    self.scope.warn(self.id, refresh_failed(&cause));
                }
                self.footing.failed(demand, cause.clone());
                return Err(cause);
            }
        }
        Ok(())
    }
}

impl Actor for Agent {
    type Context = Context<Self>;
}

impl Handler<Refresh> for Agent {
    type Result = ResponseActFuture<Self, Result<()>>;

    fn handle(&mut self, Refresh(demand): Refresh, _: &mut Context<Self>) -> Self::Result {
        let Self { id, scope, footing, .. } = &*self;
        if behind(scope, *id, footing, demand).is_ok_and(|found| found.is_none()) {
            return Box::pin(fut::ready(self.refreshed(demand, Ok(None))));
        }
        let (tenant, session) = (scope.realm.tenant(), &scope.journal.id);
        let span = tracing::debug_span!("refresh", %tenant, %session, agent = %id, generation = field::Empty);
        let work = refresh(scope.clone(), *id, footing.clone(), demand).instrument(span);
        Box::pin(work.into_actor(self).map(move |result, agent, _| agent.refreshed(demand, result)))
    }
}

impl Handler<Run> for Agent {
    type Result = ResponseActFuture<Self, Result<Outcome>>;

    fn handle(&mut self, Run { task, cancel }: Run, ctx: &mut Context<Self>) -> Self::Result {
        let (scope, session) = (self.scope.clone(), self.session.clone());
        let span = tracing::info_span!(
            parent: None,
            "turn",
            tenant = %scope.realm.tenant(),
            session = %scope.journal.id,
            agent = %self.id
        );
        let requester = Requester::new(scope, self.id, ctx.address().recipient(), session, cancel);
        Box::pin(turn::run(requester, task).instrument(span).into_actor(self))
    }
}

impl Handler<GetFooting> for Agent {
    type Result = MessageResult<GetFooting>;

    fn handle(&mut self, _: GetFooting, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.footing.clone())
    }
}

impl Handler<Stop> for Agent {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}

struct Refreshed {
    footing: Footing,
    catalog: Arc<Catalog>,
}

/// The newest catalog and how to follow it, if the agent is behind it.
fn behind(
    scope: &Scope,
    id: AgentId,
    footing: &Footing,
    demand: Demand,
) -> Result<Option<(Arc<Catalog>, Following)>> {
    let catalog = scope.realm.catalog();
    scope.journal.read_agent(id, |session, agent| {
        let how = Following { session: scope.realm.plugin_updates(session), demand };
        footing.is_behind(agent, how, &catalog).then_some((catalog, how))
    })
}

async fn refresh(
    scope: Rc<Scope>,
    id: AgentId,
    footing: Footing,
    demand: Demand,
) -> Result<Option<Refreshed>> {
    let project = scope.project().await?;
    let mut pen = scope.journal.pen().await?;
    // The catalog is taken only now, so that no wait above can lead to an older binding.
    let Some((catalog, how)) = behind(&scope, id, &footing, demand)? else { return Ok(None) };
    tracing::Span::current().record("generation", catalog.stamp.generation);
    let (footing, binding) = scope.journal.read_agent(id, |session, agent| {
        let place = Place::new(
            &scope.realm.host,
            &scope.realm.archive,
            &project,
            &session.header.cwd,
            agent.binding.anchor,
        );
        let parent = session.lineage(id).nth(1).map(|parent| &parent.binding.tools);
        let (footing, binding) =
            footing.refresh(agent, how, &catalog, &Place { parent, ..place })?;
        Ok::<_, Error>((footing, binding.map(|new| Rebinding::between(&agent.binding, new))))
    })??;
    let bound = binding.map(|binding| Record::BindingUpdated { agent: id, binding });
    pen.commit(Vec::from_iter(bound)).await?;
    Ok(Some(Refreshed { footing, catalog }))
}
