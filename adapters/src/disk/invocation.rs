//! Reads the text of a skill or a command when it is invoked, and fills in its placeholders.

use std::{
    path::{MAIN_SEPARATOR_STR, Path, PathBuf},
    sync::Arc,
};

use onbook_actors::ports::{Caller, SkillLocation};
use onbook_protocol::{
    Error, ErrorCode, Hash, Library, PluginFormat, PluginId, PluginSetting, Result, Text,
};

use crate::{
    fs::{FileError, PathBoundary, ReadPolicy, real_path},
    home::Home,
    library::{
        LibraryEntry, LibraryReader, MarkdownFile,
        arguments::{PlaceholderSyntax, fill},
    },
    plugins::TomlCommand,
    workspace::project,
};

/// One invocation of a skill or a command. It owns its parts, since it is read on another thread.
pub struct PromptInvocation {
    caller: Caller,
    location: OwnedLocation,
    file: PathBuf,
    arguments: String,
    home: Option<Home>,
    policy: Arc<ReadPolicy>,
}

/// An owned [`SkillLocation`].
enum OwnedLocation {
    Project,
    Tenant(Option<Hash>),
    Plugin(OwningPlugin),
}

struct OwningPlugin {
    id: PluginId,
    format: PluginFormat,
    source: PathBuf,
    copy: Option<String>,
    skill_instructions: Option<Text>,
    settings: Vec<PluginSetting>,
}

/// A file's text, and where it was found.
struct LoadedText {
    text: String,
    root: PathBuf,
    folder: PathBuf,
}

impl PromptInvocation {
    pub fn new(
        caller: &Caller,
        location: SkillLocation<'_>,
        file: &Path,
        arguments: &str,
        home: Option<Home>,
        policy: Arc<ReadPolicy>,
    ) -> Self {
        let location = match location {
            SkillLocation::Project => OwnedLocation::Project,
            SkillLocation::Tenant(stored) => OwnedLocation::Tenant(stored),
            SkillLocation::Plugin(plugin) => OwnedLocation::Plugin(OwningPlugin {
                id: plugin.id.clone(),
                format: plugin.format,
                source: plugin.source.clone(),
                copy: plugin.copy.clone(),
                skill_instructions: plugin.skill_instructions.clone(),
                settings: plugin.settings.clone(),
            }),
        };
        Self {
            caller: caller.clone(),
            location,
            file: file.into(),
            arguments: arguments.trim().into(),
            home,
            policy,
        }
    }

    pub fn skill(&self, inline: Option<String>) -> Result<String> {
        if let Some(text) = inline {
            return self.fill_plain(text);
        }
        let loaded = self.load(None)?;
        let document =
            MarkdownFile::parse_optional(&loaded.text).map_err(|it| self.unusable(&it))?;
        let syntax = PlaceholderSyntax::of_skill(self.owner().map(|owner| owner.format), &document);
        let body = self.fill(&document, syntax, &loaded)?;
        let folder_note = format!("The files of this skill are in {:?}.", loaded.folder);
        let instructions = self.owner().and_then(|owner| owner.skill_instructions.as_deref());
        // Without a folder, the session has no tool to read them with.
        let folder_note = self.caller.has_folder().then_some(folder_note.as_str());
        let parts = [folder_note, instructions, Some(&body)];
        Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
    }

    pub fn command(&self, inline: Option<String>) -> Result<String> {
        if self.owner().is_some_and(|owner| owner.format == PluginFormat::Memory) {
            return self.fill_plain(inline.unwrap_or_default());
        }
        let loaded = self.load(inline)?;
        let syntax = match self.owner().map(|owner| owner.format) {
            Some(PluginFormat::Gemini) => {
                let TomlCommand { prompt, .. } =
                    TomlCommand::parse(&loaded.text).map_err(|it| self.unusable(&it))?;
                return self.fill(
                    &MarkdownFile::plain(&prompt),
                    PlaceholderSyntax::GeminiCommand,
                    &loaded,
                );
            }
            Some(PluginFormat::Kimi) => PlaceholderSyntax::KimiCommand,
            _ => PlaceholderSyntax::Claude,
        };
        let document =
            MarkdownFile::parse_optional(&loaded.text).map_err(|it| self.unusable(&it))?;
        self.fill(&document, syntax, &loaded)
    }

    /// Text from memory has no front matter, and no folder.
    fn fill_plain(&self, text: String) -> Result<String> {
        let loaded = LoadedText { text, root: PathBuf::new(), folder: PathBuf::new() };
        self.fill(&MarkdownFile::plain(&loaded.text), PlaceholderSyntax::Conservative, &loaded)
    }

    fn owner(&self) -> Option<&OwningPlugin> {
        if let OwnedLocation::Plugin(owner) = &self.location { Some(owner) } else { None }
    }

    fn load(&self, inline: Option<String>) -> Result<LoadedText> {
        let home = &self.home;
        let tenant = self.caller.tenant();
        let (root, boundary) = match &self.location {
            OwnedLocation::Project => {
                let boundary = PathBoundary::around(self.caller.boundary())?;
                (project::root(&boundary.check(self.caller.cwd())?, &boundary).to_owned(), boundary)
            }
            OwnedLocation::Tenant(stored) => {
                let home =
                    home.as_ref().ok_or_else(|| Error::invalid("this process has no home"))?;
                let copy = stored.map(|it| home.plugins(tenant).join(Library::skills_copy(it)));
                (
                    real_path(&copy.unwrap_or_else(|| home.tenant(tenant)))?,
                    PathBoundary::Unrestricted,
                )
            }
            OwnedLocation::Plugin(OwningPlugin { source, copy, .. }) => {
                let copy = home.as_ref().zip(copy.as_ref());
                let copy = copy.map(|(home, copy)| home.plugins(tenant).join(copy));
                let root = match copy {
                    Some(copy) => real_path(&copy)?,
                    // The source may have become a link since it was installed.
                    None => PathBoundary::around(self.caller.workspace())?.check(source)?,
                };
                (root.clone(), PathBoundary::Plugin { root, excluded: Vec::new() })
            }
        };
        if let Some(text) = inline {
            return Ok(LoadedText { text, folder: root.clone(), root });
        }
        let mut reader = LibraryReader::for_root(&self.policy, &root, &boundary);
        let unusable = |error| self.unusable(&error);
        let file =
            reader.resolve(&LibraryEntry::folder(&root, ""), &self.file).map_err(unusable)?;
        let text = reader.text(&file, self.policy.limits.file_bytes).map_err(unusable)?;
        Ok(LoadedText { text, folder: file.real.parent().unwrap_or(&root).to_owned(), root })
    }

    fn fill(
        &self,
        document: &MarkdownFile,
        syntax: PlaceholderSyntax,
        loaded: &LoadedText,
    ) -> Result<String> {
        // Arguments may be long, and a text may ask for them any number of times.
        let room = self.policy.limits.file_bytes.saturating_add(self.arguments.len());
        let variable = |name: &str| self.variable(name, loaded);
        fill(document, syntax, &self.arguments, variable, room).ok_or_else(|| {
            let file = self.file.display();
            let message =
                format!("{file} grows past file_bytes once filled in; give shorter arguments");
            Error::new(ErrorCode::LimitExceeded, message)
        })
    }

    /// The value of a `${NAME}`. Only paths, ids and settings that are no secrets are available, since
    /// the variables that a host grants to programs may be secrets.
    fn variable(&self, name: &str, loaded: &LoadedText) -> Option<String> {
        let display_path = |path: &Path| Some(path.display().to_string());
        match name {
            "CLAUDE_SKILL_DIR" | "KIMI_SKILL_DIR" => display_path(&loaded.folder),
            "CLAUDE_SESSION_ID" | "KIMI_SESSION_ID" => Some(self.caller.session().to_string()),
            "CLAUDE_PROJECT_DIR" | "workspacePath" => display_path(self.caller.cwd()),
            "/" | "pathSeparator" => Some(MAIN_SEPARATOR_STR.to_owned()),
            "CLAUDE_PLUGIN_ROOT" | "KIMI_PLUGIN_ROOT" | "extensionPath" => {
                self.owner().and(display_path(&loaded.root))
            }
            "CLAUDE_PLUGIN_DATA" => {
                let tenant = self.home.as_ref()?.tenant(self.caller.tenant());
                display_path(&tenant.join("plugin-data").join(self.owner()?.id.as_str()))
            }
            _ => {
                let mut settings = self.owner()?.settings.iter();
                let setting = settings.find(|it| !it.secret && it.placeholder() == name)?;
                Some(setting.value_or_default().unwrap_or_default().to_owned())
            }
        }
    }

    fn unusable(&self, error: &FileError) -> Error {
        Error::new(ErrorCode::FileUnavailable, format!("{}: {error}", self.file.display()))
    }
}
