//! Changes what a session is told: its mode, its model, its way of following plugins, and reloads.

use actix::{AsyncContext, Context};
use onbook_protocol::{
    AgentId, AgentState, Generation, Mode, PluginUpdates, Record, Result, SessionState, Setting,
};

use super::{
    actor::{Op, Reply, Session},
    convergence::converge,
};
use crate::{
    agent::Demand,
    context::mode_switch,
    scope::{Scope, refresh_failed},
};

#[derive(Clone)]
pub struct Configure(pub Setting);

impl Op for Configure {
    type Output = ();

    fn run(self, session: &mut Session, reply: Reply<()>, ctx: &mut Context<Session>) {
        let (scope, address, Self(setting)) = (session.scope.clone(), ctx.address(), self);
        session.answer(ctx, reply, async move {
            // Read under the pen, so that a change which is still being stored counts.
            let mut pen = scope.journal.pen().await?;
            if let Setting::Folders(folders) = &setting {
                // Under the pen, so that a prompt sent just after cannot overtake the change.
                scope.realm.check_folders(folders).await?;
            }
            let frozen = scope.journal.read(|state| state.plugin_updates == PluginUpdates::Frozen);
            if setting == Setting::PluginUpdates(PluginUpdates::Frozen) && !frozen {
                // What is frozen is the catalog of this moment, in the system prompt itself.
                drop(pen);
                scope.plugins.sync(Generation::MAX).await?;
                converge(&address, &scope, Demand::Rebind).await?;
                pen = scope.journal.pen().await?;
            }
            let records =
                scope.journal.read(|state| decide(state, &setting, &scope.realm.host.modes));
            if records.is_empty() {
                return Ok(());
            }
            pen.commit(records).await?;
            drop(pen);

            scope.announce_setting(&setting);
            if matches!(setting, Setting::PluginUpdates(_)) {
                // The choice is stored. If this round fails, the next request catches up.
                let _ = converge(&address, &scope, Demand::Follow).await;
            }
            Ok(())
        });
    }
}

/// Nothing, if the session is set that way already. Only the main agent is told of a switch at
/// once; the others are told when their next request is reconciled.
fn decide(state: &SessionState, setting: &Setting, modes: &[Mode]) -> Vec<Record> {
    let configured = Record::Configured(setting.clone());
    match setting {
        Setting::Mode(mode) if *mode != state.mode => {
            let reminder = mode_switch(modes, Some(&state.main), &state.mode, mode);
            vec![configured, Record::said(AgentId::MAIN, reminder)]
        }
        Setting::PluginUpdates(choice) if *choice != state.plugin_updates => vec![configured],
        Setting::Model(name) if Some(name) != state.model.as_ref() => vec![configured],
        Setting::Folders(folders) if *folders != state.folders => vec![configured],
        _ => Vec::new(),
    }
}

/// Reads the project again, makes the agents cold and refreshes them.
#[derive(Clone)]
pub struct Reload;

impl Op for Reload {
    type Output = ();

    fn run(self, session: &mut Session, reply: Reply<()>, ctx: &mut Context<Session>) {
        let (scope, address) = (session.scope.clone(), ctx.address());
        session.answer(ctx, reply, async move {
            let read = async {
                scope.plugins.sync(Generation::MAX).await?;
                scope.read_project().await
            };
            let project =
                read.await.inspect_err(|why| scope.warn(AgentId::MAIN, refresh_failed(why)))?;
            scope.project.replace(Some(project));
            converge(&address, &scope, Demand::Reload).await?;
            thaw_servers(&scope).await
        });
    }
}

/// Lets a frozen session's agents take the servers' tools as they now are.
async fn thaw_servers(scope: &Scope) -> Result<()> {
    let mut pen = scope.journal.pen().await?;
    let records = scope.journal.read(|state| {
        let is_frozen = scope.realm.plugin_updates(state) == PluginUpdates::Frozen;
        let any_wanted = !scope.realm.server_prefixes(&scope.journal.id).is_empty();
        let is_held = |agent: &&AgentState| {
            agent.served.as_ref().is_some_and(|it| any_wanted || !it.is_empty())
        };
        let held = state.agents().filter(|_| is_frozen).filter(is_held);
        held.map(|agent| Record::McpToolsChanged { agent: agent.id, tools: None }).collect()
    });
    pen.commit(records).await
}

/// Cancels what is running and takes the session out of memory.
#[derive(Clone)]
pub struct Close;

impl Op for Close {
    type Output = ();

    const ONLY_STOPS: bool = true;

    fn run(self, session: &mut Session, reply: Reply<()>, ctx: &mut Context<Session>) {
        session.close(ctx, || reply.send(Ok(())));
    }
}
