//! Plugins' command hooks: each is told and understood as its own host would.

mod input;
mod matcher;
mod output;
mod run;
mod script;
mod tool;

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use onbook_actors::ports::{HookInvocation, HookOutput, HookRunner};

use self::{matcher::Matchers, run::Runner};
use crate::{
    secrets,
    tools::{Grounds, Sandbox},
    variables::Variables,
};

/// Runs hooks in a shell, and keeps them from Onbook's own files where the kernel can.
pub struct CommandHooks {
    home: Option<PathBuf>,
    matchers: Matchers,
    runner: Runner,
}

impl CommandHooks {
    pub fn new(home: Option<PathBuf>, grounds: Arc<Grounds>, sandbox: Sandbox) -> Self {
        Self { home, matchers: Matchers::default(), runner: Runner::new(grounds, sandbox) }
    }
}

#[async_trait]
impl HookRunner for CommandHooks {
    async fn run(&self, firing: HookInvocation<'_>) -> Result<HookOutput, String> {
        let HookInvocation { plugin, caller, access, .. } = firing;
        if !access.commands || !self.matchers.fit(firing)? {
            return Ok(HookOutput::default());
        }
        let variables = Variables::new(self.home.as_deref(), plugin, caller.cwd(), access);
        let mut ran = self.runner.run(firing, variables, input::write(firing)).await?;
        ran.stderr = secrets::redact(&ran.stderr, access.env.values());
        // A short value, such as `true`, may be part of the answer's own JSON.
        let long = access.env.values().filter(|value| value.len() >= secrets::SHORT_SECRET);
        ran.stdout = secrets::redact(&ran.stdout, long);
        output::read(firing, &ran)
    }
}
