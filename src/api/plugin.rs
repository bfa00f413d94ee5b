use onbook_protocol::{
    self as protocol, Error, ErrorCode, Hash, Library, PluginCommand, PluginFormat, PluginId,
    Profile, Result, Skill,
};

/// A plugin that the host builds in memory, for
/// [`Plugins::install_from_memory`](super::Plugins::install_from_memory).
///
/// ```
/// use onbook::{Plugin, Runtime};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> onbook::Result<()> {
/// # let runtime = Runtime::builder().start().await?;
/// let plugin = Plugin::new("support")
///     .instructions("Answer in the customer's language.")
///     .skill("refund", "Use it when money is asked back", "Check the order's date first.")
///     .command("triage", "Sort a ticket", "How urgent is this ticket? $ARGUMENTS");
/// let plugins = runtime.tenant("acme").open().await?.plugins();
/// plugins.install_from_memory(plugin).await?;
/// assert_eq!(plugins.list().await?.plugins[0].skills, ["refund"]);
/// # runtime.shutdown().await
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Plugin {
    id: String,
    version: Option<String>,
    library: Library,
    commands: Vec<PluginCommand>,
}

impl Plugin {
    /// Creates an empty plugin. The id must match `[a-z0-9][a-z0-9_-]{0,63}`.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), version: None, library: Library::default(), commands: Vec::new() }
    }

    /// Sets the version that plugin lists show.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Sets the text that the plugin adds to the system prompt, of up to 32 KiB.
    pub fn instructions(mut self, text: &str) -> Self {
        self.library.instructions = Some(text.into());
        self
    }

    /// Adds a skill. The model is told its name and description, and loads `text` when it needs to.
    pub fn skill(mut self, name: &str, description: &str, text: &str) -> Self {
        let skill = Skill::new(name.into(), description.into(), format!("skill {name}").into());
        self.library.skills.push(Skill { inline: Some(text.into()), ..skill });
        self
    }

    /// Adds a profile.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.library.profiles.push(profile);
        self
    }

    /// Adds a prompt that users run as `/name`. The rest of their line replaces `$ARGUMENTS`.
    pub fn command(mut self, name: &str, description: &str, text: &str) -> Self {
        self.commands.push(PluginCommand {
            name: name.into(),
            description: description.into(),
            hint: None,
            file: format!("command {name}").into(),
            inline: Some(text.into()),
        });
        self
    }

    pub(super) fn build(self) -> Result<protocol::Plugin> {
        let Self { id, version, library, commands } = self;
        let invalid = |error: Error| Error::new(ErrorCode::PluginInvalid, error.to_string());
        let id: PluginId = id.parse().map_err(invalid)?;
        // It has no files to reload, and gets its hash when it is validated.
        let source = format!("memory:{id}").into();
        let empty = protocol::Plugin::new(id, PluginFormat::Memory, source, Hash::default());
        Ok(protocol::Plugin { version, unpacked: true, library, commands, ..empty })
    }
}
