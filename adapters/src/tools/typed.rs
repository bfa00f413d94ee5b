//! Gives a tool typed arguments and a schema derived from them.

use std::path::Path;

use async_trait::async_trait;
use onbook_actors::ports::{HookError, RawTool, ToolContext, ToolInfo, ToolOutput};
use onbook_protocol::{Diff, Effect, Preview, ToolDefinition, ToolKind};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;

/// Something that the model can call.
///
/// A call runs on one of the runtime's threads, so it must not block. It is dropped if its turn
/// is cancelled or its deadline passes. An error or a panic becomes a result that the model reads.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// A struct with named fields. Their doc comments describe them to the model.
    type Args: DeserializeOwned + JsonSchema + Send;

    /// Up to 64 letters, digits, `_` and `-`. A built-in tool of the same name is replaced.
    fn name(&self) -> &str;

    /// Tells the model what it does and when to use it.
    fn description(&self) -> &str;

    /// What it can do. Anything but a read asks for permission, and is refused in plan mode.
    fn effect(&self) -> Effect;

    /// Whether running a call twice has the effect of running it once, for example because the tool
    /// passes on an idempotency key made of the tenant, the session's id and [`ToolContext::call_id`].
    /// If a process ends while such a call runs, the call is run again. Any other that is not a read is
    /// reported to the model as interrupted.
    fn is_idempotent(&self) -> bool {
        false
    }

    /// What people are shown before a call runs in the folder `cwd`. By default, its name.
    fn preview(&self, args: &Self::Args, cwd: &Path) -> Preview {
        let _ = (args, cwd);
        Preview::new(ToolKind::Other, self.name())
    }

    /// The change that a call would make, if saying so needs a look at files. It replaces the
    /// preview's when someone is asked for permission. It must change nothing.
    async fn proposal(&self, args: Self::Args, context: &ToolContext) -> Option<Diff> {
        let _ = (args, context);
        None
    }

    /// Runs one call.
    async fn call(&self, args: Self::Args, context: &ToolContext) -> Result<ToolOutput, HookError>;
}

/// A [`Tool`] as the actors call it.
pub struct Typed<T> {
    tool: T,
    pub(crate) info: ToolInfo,
}

impl<T: Tool> Typed<T> {
    pub fn new(tool: T) -> Self {
        let info = ToolInfo {
            definition: ToolDefinition::new(
                tool.name(),
                tool.description(),
                &schema_of::<T::Args>(),
            )
            .into(),
            effect: tool.effect(),
            uses_folder: false,
            runs_commands: false,
            confinable: false,
        };
        Self { tool, info }
    }

    fn parse(&self, arguments: &str) -> Result<T::Args, String> {
        let mut json = serde_json::Deserializer::from_str(arguments);
        serde_path_to_error::deserialize(&mut json).map_err(|error| {
            format!("The arguments do not fit the schema of `{}`: {error}", self.info.name())
        })
    }
}

#[async_trait]
impl<T: Tool> RawTool for Typed<T> {
    fn info(&self) -> &ToolInfo {
        &self.info
    }

    fn is_idempotent(&self) -> bool {
        self.tool.is_idempotent()
    }

    fn preview(&self, arguments: &str, cwd: &Path) -> Result<Preview, String> {
        Ok(self.tool.preview(&self.parse(arguments)?, cwd))
    }

    async fn proposal(&self, arguments: &str, context: &ToolContext) -> Option<Diff> {
        self.tool.proposal(self.parse(arguments).ok()?, context).await
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, HookError> {
        self.tool.call(self.parse(arguments)?, context).await
    }
}

/// The schema without what costs tokens and says nothing, or what some servers cannot follow.
fn schema_of<T: JsonSchema>() -> serde_json::Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    if schema.get("properties").is_none() {
        schema.insert("properties".to_owned(), serde_json::json!({}));
    }
    schema.to_value()
}
