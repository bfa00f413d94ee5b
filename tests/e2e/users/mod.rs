//! A host's customers: sessions with no folder, confined clients, context, bills and erasure.

mod billing;
mod confinement;
mod context;
mod erasure;
mod moving;
mod no_folder;
mod secrecy;

use onbook::{Effect, HookError, Tool, ToolContext, ToolOutput, async_trait};

/// A host's tool that fails with `MARK-tool-error` if it is asked to.
struct Lookup;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct LookupArgs {
    #[serde(default)]
    fails: bool,
}

#[async_trait]
impl Tool for Lookup {
    type Args = LookupArgs;

    fn name(&self) -> &str {
        "lookup"
    }

    fn description(&self) -> &str {
        "Looks up an order."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn call(&self, args: LookupArgs, context: &ToolContext) -> Result<ToolOutput, HookError> {
        if args.fails {
            return Err("cannot reach MARK-tool-error".into());
        }
        Ok(format!("has a folder: {}", context.caller().has_folder()).into())
    }
}
