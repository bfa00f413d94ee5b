//! The text of a skill or a command, read when it is called on.

use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};

use onbook_actors::ports::{Bundle, Caller, SkillLocation};
use onbook_protocol::{Error, ErrorCode, Hash, PluginFormat, PluginId, Result, Text};

use super::{
    Setup,
    library::{
        Document, Entry,
        arguments::{Rules, fill},
    },
    plugin::Toml,
    project,
};
use crate::fs::{Fault, Fence};

/// One call on a skill or a command. It owns its parts, since it is read on another thread.
pub struct Invocation {
    caller: Caller,
    place: Place,
    file: PathBuf,
    arguments: String,
}

enum Place {
    Project { workspace: Option<PathBuf> },
    Tenant(Option<Hash>),
    Plugin(Owner),
}

struct Owner {
    id: PluginId,
    format: PluginFormat,
    source: PathBuf,
    copy: Option<String>,
    skill_instructions: Option<Text>,
}

/// A file's text, and where it was found.
struct Opened {
    text: String,
    root: PathBuf,
    folder: PathBuf,
}

impl Invocation {
    pub fn new(caller: &Caller, shelf: SkillLocation<'_>, file: &Path, arguments: &str) -> Self {
        let place = match shelf {
            SkillLocation::Project { workspace } => {
                Place::Project { workspace: workspace.map(Path::to_owned) }
            }
            SkillLocation::Tenant(stored) => Place::Tenant(stored),
            SkillLocation::Plugin(plugin) => Place::Plugin(Owner {
                id: plugin.id.clone(),
                format: plugin.format,
                source: plugin.source.clone(),
                copy: plugin.copy.clone(),
                skill_instructions: plugin.skill_instructions.clone(),
            }),
        };
        Self {
            caller: caller.clone(),
            place,
            file: file.into(),
            arguments: arguments.trim().into(),
        }
    }

    pub fn skill(&self, setup: &Setup, inline: Option<String>) -> Result<String> {
        if let Some(text) = inline {
            return self.fill_plain(text, setup);
        }
        let opened = self.open(setup, None)?;
        let document = Document::parse_optional(&opened.text).map_err(|it| self.unusable(&it))?;
        let rules = Rules::of_skill(self.owner().map(|owner| owner.format), &document);
        let body = self.fill(&document, rules, &opened, setup)?;
        let whereabouts = format!("The files of this skill are in {:?}.", opened.folder);
        let instructions = self.owner().and_then(|owner| owner.skill_instructions.as_deref());
        let parts = [Some(&*whereabouts), instructions, Some(&body)];
        Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
    }

    pub fn command(&self, setup: &Setup, inline: Option<String>) -> Result<String> {
        if self.owner().is_some_and(|owner| owner.format == PluginFormat::Memory) {
            return self.fill_plain(inline.unwrap_or_default(), setup);
        }
        let opened = self.open(setup, inline)?;
        let rules = match self.owner().map(|owner| owner.format) {
            Some(PluginFormat::Gemini) => {
                let Toml { prompt, .. } =
                    Toml::parse(&opened.text).map_err(|it| self.unusable(&it))?;
                return self.fill(&Document::plain(&prompt), Rules::GeminiCommand, &opened, setup);
            }
            Some(PluginFormat::Kimi) => Rules::KimiCommand,
            _ => Rules::Claude,
        };
        let document = Document::parse_optional(&opened.text).map_err(|it| self.unusable(&it))?;
        self.fill(&document, rules, &opened, setup)
    }

    /// Text from memory has no front matter, and no folder.
    fn fill_plain(&self, text: String, setup: &Setup) -> Result<String> {
        let opened = Opened { text, root: PathBuf::new(), folder: PathBuf::new() };
        self.fill(&Document::plain(&opened.text), Rules::Careful, &opened, setup)
    }

    fn owner(&self) -> Option<&Owner> {
        if let Place::Plugin(owner) = &self.place { Some(owner) } else { None }
    }

    fn open(&self, setup: &Setup, inline: Option<String>) -> Result<Opened> {
        let Setup { home, limits, .. } = setup;
        let (tenant, anywhere) = (self.caller.tenant(), Fence::None);
        let (root, fence) = match &self.place {
            Place::Project { workspace } => {
                let fence = Fence::around(workspace.as_deref())?;
                (project::root(&fence.admit(self.caller.cwd())?, &fence).to_owned(), fence)
            }
            Place::Tenant(stored) => {
                let home =
                    home.as_ref().ok_or_else(|| Error::invalid("this process has no home"))?;
                let copy = stored.map(|it| home.plugins(tenant).join(Bundle::skills_copy(it)));
                (anywhere.admit(&copy.unwrap_or_else(|| home.tenant(tenant)))?, anywhere)
            }
            Place::Plugin(Owner { source, copy, .. }) => {
                let copy = home.as_ref().zip(copy.as_ref());
                let copy = copy.map(|(home, copy)| home.plugins(tenant).join(copy));
                let root = match copy {
                    Some(copy) => anywhere.admit(&copy)?,
                    // The source may have become a link since it was installed.
                    None => Fence::around(self.caller.workspace())?.admit(source)?,
                };
                (root.clone(), Fence::Plugin { root, ours: Vec::new() })
            }
        };
        if let Some(text) = inline {
            return Ok(Opened { text, folder: root.clone(), root });
        }
        let mut reader = setup.reader(&root, &fence);
        let unusable = |fault| self.unusable(&fault);
        let file = reader.enter(&Entry::folder(&root, ""), &self.file).map_err(unusable)?;
        let text = reader.text(&file, limits.file_bytes).map_err(unusable)?;
        Ok(Opened { text, folder: file.real.parent().unwrap_or(&root).to_owned(), root })
    }

    fn fill(
        &self,
        document: &Document,
        rules: Rules,
        opened: &Opened,
        setup: &Setup,
    ) -> Result<String> {
        // Arguments may be long, and a text may ask for them any number of times.
        let room = setup.limits.file_bytes.saturating_add(self.arguments.len());
        let variable = |name: &str| self.variable(name, opened, setup);
        fill(document, rules, &self.arguments, variable, room).ok_or_else(|| {
            let file = self.file.display();
            let message =
                format!("{file} grows past file_bytes once filled in; give shorter arguments");
            Error::new(ErrorCode::LimitExceeded, message)
        })
    }

    /// Only places and ids: the variables that a host grants to programs may be secrets.
    fn variable(&self, name: &str, opened: &Opened, setup: &Setup) -> Option<String> {
        let shown = |path: &Path| Some(path.display().to_string());
        match name {
            "CLAUDE_SKILL_DIR" | "KIMI_SKILL_DIR" => shown(&opened.folder),
            "CLAUDE_SESSION_ID" | "KIMI_SESSION_ID" => Some(self.caller.session().to_string()),
            "CLAUDE_PROJECT_DIR" | "workspacePath" => shown(self.caller.cwd()),
            "/" | "pathSeparator" => Some(MAIN_SEPARATOR_STR.to_owned()),
            "CLAUDE_PLUGIN_ROOT" | "KIMI_PLUGIN_ROOT" | "extensionPath" => {
                self.owner().and(shown(&opened.root))
            }
            "CLAUDE_PLUGIN_DATA" => {
                let tenant = setup.home.as_ref()?.tenant(self.caller.tenant());
                shown(&tenant.join("plugin-data").join(self.owner()?.id.as_str()))
            }
            _ => None,
        }
    }

    fn unusable(&self, fault: &Fault) -> Error {
        Error::new(ErrorCode::FileUnavailable, format!("{}: {fault}", self.file.display()))
    }
}
