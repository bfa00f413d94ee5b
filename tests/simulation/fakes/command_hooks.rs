//! Plugins' command hooks. A hook's command is its plugin's marker.

use onbook::async_trait;
use onbook_actors::ports::{HookDecision, HookInvocation, HookOutput, HookPayload, HookRunner};

use super::{FakePorts, tools::CallArgs};
use crate::{
    checks::{command_hooks, reminders::HOOK_CONTEXT},
    faults::{PortCall, with_faults},
    operations::user_message_number,
    random::one_in,
    trace::cover,
    world::{options, reference, unique_number},
};

#[async_trait]
impl HookRunner for FakePorts {
    async fn run(&self, invocation: HookInvocation<'_>) -> Result<HookOutput, String> {
        let subject = subject_number(invocation.payload);
        if self.process.is_alive() {
            reference(|it| command_hooks::hook_started(it, invocation, self.process.id, subject));
        }
        let result = with_faults(&self.process, PortCall::CommandHook, async {}).await;
        result.or(Err("simulated"))?;
        let output = choose_output(invocation);
        if let Some(subject) = subject.filter(|_| self.process.is_alive()) {
            let refuses = matches!(output.decision, HookDecision::Block(_));
            reference(|it| command_hooks::hook_answered(it, invocation, subject, refuses));
        }
        Ok(output)
    }
}

/// The number of the message or call that the hook is asked to pass.
fn subject_number(payload: HookPayload<'_>) -> Option<u32> {
    match payload {
        HookPayload::UserPromptSubmit { prompt } => user_message_number(prompt),
        HookPayload::PreToolUse { call } => CallArgs::number_in(&call.arguments),
        _ => None,
    }
}

fn choose_output(HookInvocation { hook, payload, .. }: HookInvocation<'_>) -> HookOutput {
    let text = format!("hook output {} {}", unique_number(), hook.command);
    let blocks = options().hooks_block && one_in(10);
    let mut output = HookOutput::default();
    match payload {
        // The same in each run of one version, so that only an update calls for a new reminder.
        HookPayload::SessionStart { .. } => output.context = Some(hook.command.clone()),
        HookPayload::UserPromptSubmit { .. } if blocks => {
            cover("prompt refused by a hook");
            output.decision = HookDecision::Block(text);
        }
        HookPayload::PreToolUse { .. } if blocks => {
            cover("call refused by a hook");
            output.decision = HookDecision::Block(text);
        }
        HookPayload::Stop { .. } | HookPayload::SubagentStop { .. } if blocks => {
            cover("turn continued by a hook");
            output.decision = HookDecision::Block(text);
        }
        // No hook can lift the limits of a mode.
        HookPayload::PreToolUse { call } | HookPayload::PermissionRequest { call } if one_in(3) => {
            reference(|it| {
                it.observed.allowed_by_hooks.extend(CallArgs::number_in(&call.arguments))
            });
            output.decision = HookDecision::Allow;
        }
        _ if one_in(4) => output.context = Some(format!("{HOOK_CONTEXT}{}, {text}", hook.command)),
        _ => {}
    }
    output
}
