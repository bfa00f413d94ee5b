//! Runs what plugins want run before a request: hooks, and the start of MCP servers.

use std::sync::Arc;

use futures_util::future::join_all;
use onbook_protocol::{
    AgentId, Body, Error, Hash, HookEvent, LoadedText, Plugin, SessionStartOutput, WarningCode,
};

use crate::{
    hooks,
    mailbox::{Command, StepError, TurnContext, Write},
    plugins::{ServiceCommand, mcp::StepTools},
    ports::HookPayload,
    prompt::Catalog,
    tenant::{TenantSnapshot, folders},
};

/// A prompt that is not stored yet. It is stored in the same commit as its first request.
pub struct PendingPrompt {
    pub body: Body,
    /// The command or skill whose text it has.
    pub loaded: Option<LoadedText>,
    /// The messages that hooks add after it.
    pub additions: Vec<Body>,
    /// The versions of plugins whose hooks have seen it.
    pub checked_by: Vec<Hash>,
}

/// Runs the hooks that are due before a request, and returns the snapshot that they came from. This
/// may be repeated for a newer catalog, and no hook runs twice.
pub async fn run_hooks(
    cx: &TurnContext,
    prompt: Option<&mut PendingPrompt>,
    started_plugins: &mut Vec<Hash>,
) -> Result<Arc<TenantSnapshot>, StepError> {
    let snapshot = cx.link.tenant.snapshot();
    if !snapshot.catalog.has_hooks() {
        return Ok(snapshot);
    }
    // Boxed, so that turns without hooks need no memory for this.
    Box::pin(async {
        // The request's catalog check would notice a removed hook only after it had run.
        // If this fails, so does that check.
        let _ = cx.unless_cancelled(cx.link.sync_catalog()).await?;
        let snapshot = cx.link.tenant.snapshot();
        cx.link.send(Command::HooksRan);
        if cx.agent == AgentId::MAIN {
            run_session_start(cx, &snapshot.catalog, started_plugins).await?;
        }
        if let Some(prompt) = prompt {
            run_prompt_hooks(cx, &snapshot.catalog, prompt).await?;
        }
        Ok(snapshot)
    })
    .await
}

/// Starts the session's MCP servers, if the agent could use any, and lists their tools.
pub async fn start_servers(
    cx: &TurnContext,
    snapshot: Arc<TenantSnapshot>,
) -> Result<StepTools, StepError> {
    let has_servers = !snapshot.config.servers.is_empty()
        || snapshot.catalog.servers().next().is_some()
        || !cx.link.tenant.sessions.client_servers(cx.link.id()).is_empty();
    let mut tools = StepTools { snapshot, servers: Vec::new(), has_skipped_servers: false };
    if has_servers {
        Box::pin(add_servers(cx, &mut tools)).await?;
    }
    Ok(tools)
}

async fn add_servers(cx: &TurnContext, tools: &mut StepTools) -> Result<(), StepError> {
    let caller = cx.read(|view, agent| view.may_use_servers(agent).then(|| view.caller(agent.id)));
    let Some(caller) = caller.await? else {
        tools.has_skipped_servers = true;
        return Ok(());
    };
    // A server may run in the working directory, so that must still lie in the workspace.
    if let Err(why) =
        cx.unless_cancelled(folders::check_confinement(&cx.link.tenant, &caller)).await?
    {
        cx.warn(WarningCode::McpServerFailed, format!("no MCP server is used: {why}"));
        return Ok(());
    }
    let start = |reply| ServiceCommand::StartServers {
        session: caller.session,
        header: caller.header,
        reply,
    };
    let servers = cx.link.plugins.ask(start).await?;
    cx.link.send(Command::KeepServers(servers.clone()));
    let lists = cx.unless_cancelled(join_all(servers.iter().map(|server| server.tools()))).await?;

    let shadowed = tools.snapshot.catalog.shadowed_servers().map(|(server, plugin, owner)| {
        format!(
            "MCP server {} of plugin {plugin} has no tools: plugin {owner} has one of that name; \
             switch one of them off",
            Error::quote(&server.name)
        )
    });
    let mut failures: Vec<_> = shadowed.collect();
    for (server, list) in servers.into_iter().zip(lists) {
        match list {
            Ok(list) => tools.servers.push((server, list)),
            Err(_) if server.is_stopped() => {}
            Err(why) => {
                let name = Error::quote(&server.definition.name);
                failures.push(format!("MCP server {name} has no tools: {why}"));
            }
        }
    }
    cx.link.send(Command::ServerFailures(cx.agent, failures));
    Ok(())
}

/// Runs each plugin's `SessionStart` hooks once each time that the session starts, returns to
/// memory or is compacted. Their output is stored, so that it survives a revert.
async fn run_session_start(
    cx: &TurnContext,
    catalog: &Catalog,
    started_plugins: &mut Vec<Hash>,
) -> Result<(), StepError> {
    let starts = catalog.hooks().filter(|(_, hook)| hook.event == Some(HookEvent::SessionStart));
    for (plugin, _) in starts {
        if started_plugins.contains(&plugin.revision()) {
            continue;
        }
        let (outputs, just_compacted) = cx
            .read(|view, agent| (view.state.session_start_outputs.clone(), agent.just_compacted))
            .await?;
        // Only the last version's output is kept, so that version must run again if it comes back.
        let replaced = outputs.iter().find(|output| output.plugin == plugin.id);
        started_plugins
            .retain(|revision| replaced.is_none_or(|output| output.content != *revision));
        let earlier = outputs.into_iter().find(|output| output.is_from(plugin));
        let source = match earlier {
            None => "startup",
            Some(_) if just_compacted => "compact",
            Some(_) => "resume",
        };
        let payload = HookPayload::SessionStart { source };
        let running =
            hooks::run_for_plugins(&cx.link, cx.agent, payload, catalog, |it| it.id == plugin.id);
        let text = cx.unless_cancelled(running).await?.context.map(Into::into);
        let text = text.or(earlier.and_then(|output| output.text));
        let output =
            SessionStartOutput { plugin: plugin.id.clone(), content: plugin.revision(), text };
        cx.link.write(Write::RecordSessionStart(output)).await?;
        started_plugins.push(plugin.revision());
    }
    Ok(())
}

async fn run_prompt_hooks(
    cx: &TurnContext,
    catalog: &Catalog,
    prompt: &mut PendingPrompt,
) -> Result<(), StepError> {
    let subagent = cx.read(|_, agent| agent.subagent_profile()).await?;
    let text = prompt.body.text();
    let payload = match &subagent {
        Some(profile) => HookPayload::SubagentStart { profile, prompt: &text },
        None => HookPayload::UserPromptSubmit { prompt: &text },
    };
    let is_due = |plugin: &Plugin| !prompt.checked_by.contains(&plugin.revision());
    let output = cx
        .unless_cancelled(hooks::run_for_plugins(&cx.link, cx.agent, payload, catalog, is_due))
        .await?;
    let addition = match subagent {
        Some(_) => output.context.map(|text| Body::Synthetic(text.into())),
        None => hooks::accept_prompt(output)?,
    };
    // A plugin that was disabled meanwhile has had no say, so it must be asked if it comes back.
    let newest = cx.link.tenant.snapshot();
    let stayed_on = |plugin: &&Plugin| {
        let mut hooks = newest.catalog.hooks();
        hooks.any(|(now, _)| now.id == plugin.id && now.enabled_at == plugin.enabled_at)
    };
    let asked = catalog.hooks().map(|(plugin, _)| plugin).filter(stayed_on);
    prompt.checked_by.extend(asked.map(|plugin| plugin.revision()));
    prompt.additions.extend(addition);
    Ok(())
}
