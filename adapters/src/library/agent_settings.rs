//! Reads the model settings in an agent file's front matter.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    path::Path,
    str::FromStr,
};

use onbook_protocol::{ModelSettings, PluginFormat};

use super::{front_matter::MarkdownFile, reader::LibraryReader};

/// Keys whose values suit one model. Another model's server may refuse every request that has them.
const MODEL_SPECIFIC_KEYS: [&str; 2] = ["effort", "temperature"];

const COUNT: &str = "a whole number of 1 or more";
const EFFORTS: &str = "none, minimal, low, medium, high, xhigh or max";

/// A temperature that some model could take.
struct Temperature(f64);

impl FromStr for Temperature {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let number = text.parse().map_err(drop)?;
        ModelSettings::default().temperature(number).validate().map_err(drop)?;
        Ok(Self(number))
    }
}

/// A bad value is reported and left out, so that the agent still works. `model` is the one that the
/// file names.
pub fn read(
    reader: &mut LibraryReader,
    document: &MarkdownFile<'_>,
    model: Option<&str>,
    file: &Path,
) -> ModelSettings {
    let is_for_another_host = matches!(
        reader.format,
        Some(PluginFormat::Claude | PluginFormat::Codex | PluginFormat::Gemini)
    ) && !model.is_some_and(|name| name.contains('/'));
    let mut keys = SettingKeys { reader, document, file };
    let mut settings = ModelSettings::default();
    settings.max_output_tokens = keys.parse("max_output_tokens", COUNT).map(NonZeroU64::get);
    let max_turns = keys.parse("maxTurns", COUNT);
    settings.max_steps = keys.parse("max_steps", COUNT).or(max_turns).map(NonZeroUsize::get);
    if !is_for_another_host {
        let temperature = keys.parse("temperature", "a number of 0 or more");
        settings.temperature = temperature.map(|Temperature(number)| number);
        settings.effort = keys.parse("effort", EFFORTS);
    } else if let Some(keys) = document.any_of(&MODEL_SPECIFIC_KEYS) {
        let message = format!(
            "is used without its {keys}, which another host's model was to take; add `model: PROVIDER/NAME`"
        );
        reader.warn("unsupported", file, message);
    }
    settings
}

struct SettingKeys<'a, 'reader> {
    reader: &'a mut LibraryReader<'reader>,
    document: &'a MarkdownFile<'a>,
    file: &'a Path,
}

impl SettingKeys<'_, '_> {
    fn parse<T: FromStr>(&mut self, key: &str, expected: &str) -> Option<T> {
        let text = self.document.text(key).transpose()?;
        let value = text.ok().and_then(|text| text.to_ascii_lowercase().parse().ok());
        if value.is_none() {
            let message = format!("is used without its `{key}`, which must be {expected}");
            self.reader.warn("invalid-setting", self.file, message);
        }
        value
    }
}
