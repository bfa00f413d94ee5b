//! Plugins' command hooks. Each gets its input, and has its output read, in the format of the
//! agent program that it was written for.

mod condition;
mod input;
mod matcher;
mod output;
mod runner;
mod script;
mod tool_call;

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use onbook_actors::ports::{HookDecision, HookInvocation, HookOutput, HookRunner};

use self::{
    condition::RuleMatch,
    matcher::{MatcherCache, MatcherError},
    runner::HookCommandRunner,
};
use crate::{plugins::PluginVariables, sandbox::Sandbox, secrets, workspace::ProtectedPaths};

/// Runs hooks in a shell, and keeps them from Onbook's own files where the kernel can.
pub struct CommandHooks {
    home: Option<PathBuf>,
    matchers: MatcherCache,
    runner: HookCommandRunner,
}

impl CommandHooks {
    pub fn new(home: Option<PathBuf>, protected: Arc<ProtectedPaths>, sandbox: Sandbox) -> Self {
        Self {
            home,
            matchers: MatcherCache::default(),
            runner: HookCommandRunner::new(protected, sandbox),
        }
    }
}

#[async_trait]
impl HookRunner for CommandHooks {
    async fn run(&self, invocation: HookInvocation<'_>) -> Result<HookOutput, String> {
        let HookInvocation { plugin, hook, payload, caller, access } = invocation;
        let fit = match hook.condition.as_deref().zip(input::call(payload)) {
            Some((rule, call)) => condition::test(rule, plugin, call, caller.cwd()),
            None => RuleMatch::Whole,
        };
        if !access.commands || fit == RuleMatch::Nothing {
            return Ok(HookOutput::default());
        }
        match self.matchers.matches(invocation) {
            Ok(true) => {}
            Ok(false) => return Ok(HookOutput::default()),
            Err(MatcherError::Invalid(why)) => {
                return Ok(HookOutput { failure: Some(why), ..HookOutput::default() });
            }
            Err(MatcherError::Unsupported(why)) => return Err(why),
        }
        let project = caller.has_folder().then(|| caller.cwd());
        let variables = PluginVariables::new(self.home.as_deref(), plugin, project, access);
        let mut finished = self.runner.run(invocation, variables, input::write(invocation)).await?;
        let values = || access.env.values().chain(access.secrets_of(&plugin.id));
        finished.stderr = secrets::redact(&finished.stderr, values());
        // A short value, such as `true`, may be part of the answer's own JSON.
        let long_values = values().filter(|value| value.len() >= secrets::SHORT_SECRET);
        finished.stdout = secrets::redact(&finished.stdout, long_values);
        let mut output = output::read(invocation, &finished)?;
        if fit == RuleMatch::Part && output.decision == HookDecision::Allow {
            output.decision = HookDecision::None;
        }
        Ok(output)
    }
}
