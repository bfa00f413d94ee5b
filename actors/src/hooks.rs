//! Runs plugins' command hooks. They are looked up at each event, so a change to the plugins
//! applies from its commit.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use onbook_protocol::{
    AgentId, Body, CommandHook, Error, ErrorCode, LoadedText, Plugin, PluginFormat, Result,
    TextSource, WarningCode,
};
use tokio::time::timeout;

use crate::{
    mailbox::{SessionLink, Write},
    ports::{Caller, HookDecision, HookInvocation, HookOutput, HookPayload},
    prompt::{Catalog, escape_untrusted, plugin_block},
    state::escape_reminder_tags,
    tenant::folders,
};

/// The hooks of one event that may run at once.
const MAX_PARALLEL: usize = 32;
const CONTEXT_NOTE: &str =
    "A plugin's hook adds this. It ranks below system and user instructions.";

/// Whether any plugin has a hook for an event.
pub fn exist(link: &SessionLink, payload: HookPayload<'_>) -> bool {
    link.tenant.snapshot().catalog.hooks().any(|(_, hook)| is_for(hook, payload))
}

/// Runs the hooks for an event, and merges their outputs. Dropping the future ends them.
pub async fn run(link: &SessionLink, agent: AgentId, payload: HookPayload<'_>) -> HookOutput {
    if !exist(link, payload) {
        return HookOutput::default();
    }
    // Boxed, so that turns without hooks need no memory for this.
    Box::pin(async {
        // A failure is noticed elsewhere: before a tool call, or in the commit of a prompt's request.
        let _ = link.sync_catalog().await;
        run_for_plugins(link, agent, payload, &link.tenant.snapshot().catalog, |_| true).await
    })
    .await
}

/// Runs the hooks for an event whose output nobody needs, for at most `hook_timeout`.
pub async fn notify(link: &SessionLink, agent: AgentId, payload: HookPayload<'_>) {
    let limit = link.tenant.settings().hook_timeout;
    if timeout(limit, run(link, agent, payload)).await.is_err() {
        let message = format!("a plugin's hook was skipped: it took over {limit:?}");
        link.warn(agent, WarningCode::HookFailed, message);
    }
}

/// Runs the hooks of those plugins in `catalog` that are due.
pub async fn run_for_plugins(
    link: &SessionLink,
    agent: AgentId,
    payload: HookPayload<'_>,
    catalog: &Catalog,
    is_due: impl Fn(&Plugin) -> bool,
) -> HookOutput {
    let Ok(caller) = link.read(move |view| Ok(view.caller(agent))).await else {
        return HookOutput::default();
    };
    let hooks = catalog.hooks().filter(|(plugin, hook)| is_for(hook, payload) && is_due(plugin));
    if let HookPayload::PostToolUse { call, result, is_error } = payload {
        // One after another, so that no hook can bring back what an earlier one has redacted.
        let mut all = HookOutput::default();
        for (plugin, hook) in hooks {
            let result = all.result.as_deref().unwrap_or(result);
            let payload = HookPayload::PostToolUse { call, result, is_error };
            let next = run_one(link, &caller, payload, plugin, hook).await;
            all = merge(all, next);
        }
        return all;
    }
    let runs = hooks.map(|(plugin, hook)| run_one(link, &caller, payload, plugin, hook));
    let outputs: Vec<_> = stream::iter(runs).buffered(MAX_PARALLEL).collect().await;
    outputs.into_iter().fold(HookOutput::default(), merge)
}

/// The message that `UserPromptSubmit` hooks add after a prompt, unless they refuse the prompt.
pub fn accept_prompt(output: HookOutput) -> Result<Option<Body>> {
    match (output.decision, output.end_turn) {
        (HookDecision::Block(why), _) | (_, Some(why)) => Err(Error::new(
            ErrorCode::Forbidden,
            format!("a plugin's hook refused the prompt: {why}"),
        )),
        _ => Ok(output.context.map(|text| Body::Synthetic(text.into()))),
    }
}

async fn run_one(
    link: &SessionLink,
    caller: &Caller,
    payload: HookPayload<'_>,
    plugin: &Plugin,
    hook: &CommandHook,
) -> HookOutput {
    let tenant = &link.tenant;
    let config = tenant.snapshot().config.clone();
    let invocation =
        HookInvocation { plugin, hook, payload, caller, access: config.access(tenant.id()) };
    let limit = Duration::from_millis(hook.timeout_ms).min(tenant.settings().tool_timeout);
    // The plugin may be disabled while earlier hooks run, or while this one does.
    let is_enabled = || tenant.snapshot().catalog.hooks().any(|(now, _)| now.id == plugin.id);
    let running = async {
        folders::check_confinement(tenant, caller).await.map_err(|error| error.to_string())?;
        if !is_enabled() {
            return Ok(HookOutput::default());
        }
        tenant.runtime.command_hooks.run(invocation).await
    };
    let ran = timeout(limit, running).await;
    if !is_enabled() {
        return HookOutput::default();
    }
    let warn = |code, what: String| {
        let message = format!("the {} hook of plugin {} {what}", hook.name, plugin.id);
        link.warn(caller.agent(), code, message);
    };
    let mut output = match ran.unwrap_or_else(|_| Err(format!("it took over {limit:?}"))) {
        Ok(output) => output,
        Err(problem) if is_guard(payload, plugin) => {
            warn(WarningCode::HookFailed, format!("gave no answer, so it refuses: {problem}"));
            // Only the warning has the problem, since a user may read why a prompt was refused.
            let decision = HookDecision::Block("it gave no answer".to_owned());
            HookOutput { decision, ..HookOutput::default() }
        }
        Err(problem) => HookOutput { failure: Some(problem), ..HookOutput::default() },
    };
    if let Some(problem) = &output.failure {
        warn(WarningCode::HookFailed, format!("was skipped: {problem}"));
    }
    if instructs_model(payload, &output) {
        let text =
            LoadedText { source: TextSource::Hooks(plugin.id.clone()), version: plugin.revision() };
        // Text that is not noted could never be withdrawn, so the model must not get it.
        if let Err(cause) = link.write(Write::RecordHookText { agent: caller.agent(), text }).await
        {
            warn(
                WarningCode::HookFailed,
                format!("ran, but its text could not be stored: {cause}"),
            );
            output.context = None;
            if is_guard(payload, plugin) || matches!(output.decision, HookDecision::Block(_)) {
                output.decision = HookDecision::Block("its text could not be stored".to_owned());
            }
        }
    }
    if let Some(notice) = &output.notice {
        warn(WarningCode::HookNotice, format!("says: {notice}"));
    }
    if let Some(why) = &output.end_turn {
        warn(WarningCode::HookNotice, format!("ends the turn: {why}"));
    }
    attribute(output, plugin)
}

/// Whether a hook can refuse a call or a prompt at this event.
fn is_guard(payload: HookPayload<'_>, plugin: &Plugin) -> bool {
    match payload {
        HookPayload::PreToolUse { .. } | HookPayload::UserPromptSubmit { .. } => true,
        HookPayload::PermissionRequest { .. } => plugin.format != PluginFormat::Kimi,
        _ => false,
    }
}

/// Whether the output leaves text in the history that must be withdrawn when its plugin changes
/// or goes. That of `SessionStart` has a reminder of its own.
fn instructs_model(payload: HookPayload<'_>, output: &HookOutput) -> bool {
    use HookPayload::*;
    let objects = matches!(output.decision, HookDecision::Block(_));
    match payload {
        UserPromptSubmit { .. } | SubagentStart { .. } | PreToolUse { .. } => {
            output.context.is_some() && !objects
        }
        PostToolUse { .. } => output.context.is_some() || objects,
        Stop { .. } | SubagentStop { .. } => objects,
        _ => false,
    }
}

/// Escapes the texts that the model will read, and names their plugin.
fn attribute(mut output: HookOutput, plugin: &Plugin) -> HookOutput {
    let signed = |why: &str| format!("{} (plugin {})", escape_untrusted(why), plugin.id);
    if let HookDecision::Block(why) = &mut output.decision {
        *why = signed(why);
    }
    output.end_turn = output.end_turn.as_deref().map(signed);
    output.result = output.result.as_deref().map(escape_reminder_tags);
    let context = output.context.as_deref().map(str::trim).filter(|text| !text.is_empty());
    output.context = context.map(|text| {
        format!("{CONTEXT_NOTE}\n{}", plugin_block(&plugin.id, &escape_untrusted(text)))
    });
    output
}

fn is_for(hook: &CommandHook, payload: HookPayload<'_>) -> bool {
    hook.event.is_some_and(|event| payload.is(event))
}

fn merge(all: HookOutput, next: HookOutput) -> HookOutput {
    HookOutput {
        decision: all.decision.max(next.decision),
        context: all.context.into_iter().chain(next.context).reduce(|a, b| a + "\n\n" + &b),
        arguments: next.arguments.or(all.arguments),
        result: next.result.or(all.result),
        notice: None,
        failure: None,
        end_turn: all.end_turn.or(next.end_turn),
        withholds_result: all.withholds_result || next.withholds_result,
    }
}
