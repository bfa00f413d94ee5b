//! Finds a plugin's commands: Markdown files, or Gemini CLI's TOML files.

use std::path::Path;

use onbook_protocol::{
    Error, PluginCommand,
    PluginFormat::{Codex, Gemini, Kimi},
    Skill,
};
use serde::Deserialize;
use serde_json::Value;

use super::draft::Draft;
use crate::{
    files::library::{Document, Entry, Kind, MAX_DEPTH},
    fs::{Fault, likely_cause, with_lf},
};

/// A command of Gemini CLI's.
#[derive(Deserialize)]
pub struct Toml {
    pub prompt: String,
    description: Option<String>,
}

impl Toml {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        toml::from_str(text).map_err(|cause| {
            let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let (problem, line) = (cause.message(), before.matches('\n').count() + 1);
            let advice =
                format!("{problem}; write TOML with a `prompt`{}", likely_cause(text, line));
            Fault::Malformed { line, advice }
        })
    }
}

impl Draft<'_> {
    /// Reads a command's file, or all those in and below a folder.
    pub fn commands_at(&mut self, place: &Entry) {
        if place.is_folder() {
            self.commands_within(place, "", MAX_DEPTH);
        } else {
            self.command_file(place, "");
        }
    }

    /// Reads an entry of Claude Code's map, which has a `source` or a `content`.
    pub fn declared_command(&mut self, name: &str, declared: &Value) {
        let command = if let Some(content) = declared["content"].as_str() {
            let text = with_lf(content.to_owned());
            let read = self.markdown(name, &text, self.file);
            let read = read.map_err(|fault| self.reader.skip(self.file, &fault));
            read.ok().map(|command| PluginCommand { inline: Some(text), ..command })
        } else if declared["source"].is_null() {
            let message = format!("command {} needs a `source` or a `content`", Error::quote(name));
            return self.warn("manifest-field", message);
        } else {
            self.follow("commands", &declared["source"]).and_then(|it| self.read_command(name, &it))
        };
        let Some(mut command) = command else { return };
        let text = |key| declared[key].as_str().map(str::to_owned);
        command.description = text("description").unwrap_or(command.description);
        command.hint = text("argumentHint").or(command.hint);
        for key in ["model", "allowedTools"].into_iter().filter(|key| !declared[key].is_null()) {
            self.unsupported(&format!("commands.{name}.{key}"));
        }
        self.add_command(command);
    }

    fn commands_within(&mut self, folder: &Entry, prefix: &str, levels: usize) {
        if !self.reader.first_visit(Kind::Command, folder) {
            return;
        }
        let format = self.plugin.format;
        let ending = if format == Gemini { "toml" } else { "md" };
        let separator = if format == Kimi { '/' } else { ':' };
        for child in self.reader.children(folder) {
            if child.has_ending(ending) {
                self.command_file(&child, prefix);
            } else if child.is_folder() && levels > 1 {
                let name = child.shown.file_name().unwrap_or_default().display();
                self.commands_within(&child, &format!("{prefix}{name}{separator}"), levels - 1);
            }
        }
    }

    fn command_file(&mut self, file: &Entry, prefix: &str) {
        let name = format!("{prefix}{}", file.shown.file_stem().unwrap_or_default().display());
        if self.reader.first_visit(Kind::Command, file)
            && let Some(command) = self.read_command(&name, file)
        {
            self.add_command(command);
        }
    }

    fn read_command(&mut self, name: &str, file: &Entry) -> Option<PluginCommand> {
        let text = self.reader.parse(file, |_, text| Ok(text.to_owned()))?;
        let command = match self.plugin.format {
            Gemini => self.toml(name, &text, &file.shown).map(Some),
            Codex => self.as_skill(name, &text, &file.shown).map(|()| None),
            _ => self.markdown(name, &text, &file.shown).map(Some),
        };
        command.map_err(|fault| self.reader.skip(&file.shown, &fault)).ok()?
    }

    fn markdown(&mut self, name: &str, text: &str, file: &Path) -> Result<PluginCommand, Fault> {
        let document = Document::parse_optional(text)?;
        let own_name = if self.plugin.format == Kimi { document.text("name")? } else { None };
        let command = PluginCommand {
            name: own_name.unwrap_or_else(|| name.to_owned()),
            description: document.text("description")?.unwrap_or_else(|| document.first_line()),
            hint: document.hint(),
            file: file.to_owned(),
            inline: None,
        };
        self.reader.note_unused(&document, file);
        Ok(command)
    }

    fn toml(&mut self, name: &str, text: &str, file: &Path) -> Result<PluginCommand, Fault> {
        let Toml { prompt, description } = Toml::parse(text)?;
        for (mark, what) in [("!{", "runs no command"), ("@{", "reads no file")] {
            if prompt.contains(mark) {
                let message = format!("`{mark}…}}` reaches the model as written: Onbook {what}");
                self.reader.warn("unsupported", file, message);
            }
        }
        let description = description.unwrap_or_else(|| Document::plain(&prompt).first_line());
        let (name, file) = (name.to_owned(), file.to_owned());
        Ok(PluginCommand { name, description, hint: None, file, inline: None })
    }

    /// Codex has no commands. It makes skills of those that say what they are for.
    fn as_skill(&mut self, name: &str, text: &str, file: &Path) -> Result<(), Fault> {
        let document = Document::parse_optional(text)?;
        let Some(description) = document.text("description")? else {
            let message = "is left out, as in Codex; give it a `description` to make it a skill";
            self.reader.warn("unsupported", file, message.into());
            return Ok(());
        };
        let name = format!("source-command-{}", name.replace([':', '_', ' '], "-").to_lowercase());
        if let Some(name) = self.reader.usable_name(&name, "-.", file)
            && self.reader.claim(Kind::Skill, &name, file)
        {
            self.reader.note_unused(&document, file);
            let skill = Skill::new(name, description, file.to_owned());
            self.reader.library.skills.push(Skill { hint: document.hint(), ..skill });
        }
        Ok(())
    }

    pub fn add_command(&mut self, command: PluginCommand) {
        if let Some(name) = self.reader.usable_name(&command.name, "-_.+:/", &command.file)
            && self.reader.claim(Kind::Command, &name, &command.file)
        {
            self.plugin.commands.push(PluginCommand { name, ..command });
        }
    }
}
