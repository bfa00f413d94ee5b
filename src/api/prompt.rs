use onbook_actors::{OutputSchema, TurnOptions};
use onbook_protocol::{ChosenSettings, Error, ModelSettings, Part, Result};
use schemars::JsonSchema;
use serde_json::Value;

/// A user's message: text, images, audio and files, in order. Any string converts into one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Prompt {
    parts: Vec<Part>,
    settings: ChosenSettings,
    output: Option<Value>,
    key: Option<String>,
}

impl Prompt {
    /// A message that starts with this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self::default().text(text)
    }

    /// Adds text.
    pub fn text(self, text: impl Into<String>) -> Self {
        self.with(Part::Text(text.into().into()))
    }

    /// Adds an image with a media type such as `image/png`.
    pub fn image(self, media_type: &str, base64: impl Into<String>) -> Self {
        self.with(Part::media(None, media_type, base64))
    }

    /// Adds audio with a media type such as `audio/wav`. A model that takes no audio gets a note in
    /// its place.
    pub fn audio(self, media_type: &str, base64: impl Into<String>) -> Self {
        self.with(Part::media(None, media_type, base64))
    }

    /// Adds a file with a media type such as `application/pdf`. A model that cannot read the file
    /// gets a note in its place.
    pub fn file(self, name: &str, media_type: &str, base64: impl Into<String>) -> Self {
        self.with(Part::media(Some(name), media_type, base64))
    }

    /// Sets how the model answers in this turn alone.
    pub fn settings(self, settings: ModelSettings) -> Self {
        Self { settings: ChosenSettings::by_host(settings), ..self }
    }

    /// Asks for an answer that is a `T`, which [`Turn::output`](super::Turn::output) then gives.
    pub fn output<T: JsonSchema>(self) -> Self {
        let mut schema = schemars::schema_for!(T);
        schema.remove("$schema");
        self.output_schema(schema.to_value())
    }

    /// Asks for an answer that fits this JSON Schema. The turn's
    /// [`output`](crate::Outcome::output) fits it, or the turn fails.
    pub fn output_schema(self, schema: Value) -> Self {
        Self { output: Some(schema), ..self }
    }

    /// Makes it safe to send again: the same key gives the same turn, in any process, and runs nothing
    /// twice. With another message or schema, it is a `key-reused` error. A key has up to 256 bytes, and
    /// a session remembers its last 4,096.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The message, and what applies to its turn. Fails if the schema is not valid.
    pub(super) fn into_turn(self) -> Result<(Vec<Part>, TurnOptions)> {
        let output = self.output.map(OutputSchema::new).transpose()?;
        let Self { parts, settings, key, .. } = self;
        Ok((parts, TurnOptions { settings, output, key, ..TurnOptions::default() }))
    }

    /// The message, for a turn that may already be running.
    pub(super) fn into_steering(self) -> Result<Vec<Part>> {
        if self.output.is_some() || self.key.is_some() || self.settings != ChosenSettings::default()
        {
            return Err(Error::invalid(
                "steering takes no settings, key or output schema; send a prompt",
            ));
        }
        Ok(self.parts)
    }

    fn with(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }
}

/// For ACP and the server.
#[cfg(feature = "server")]
impl Prompt {
    /// Like [`settings`](Self::settings), for a client that may only lower the cap and the step limit.
    pub(crate) fn user_settings(self, settings: ModelSettings) -> Self {
        Self { settings: ChosenSettings::by_user(settings), ..self }
    }

    /// Adds the files of `stored`, if this has the same text and no file.
    pub(super) fn with_files_of(mut self, stored: &[Part]) -> Self {
        let is_text = |part: &&Part| matches!(part, Part::Text(_));
        let text = |parts: &[Part]| {
            Vec::from_iter(parts.iter().filter(is_text).map(Part::as_str)).join("\n")
        };
        if self.parts.iter().all(|part| is_text(&part)) && text(&self.parts) == text(stored) {
            self.parts.extend(stored.iter().filter(|part| !is_text(part)).cloned());
        }
        self
    }

    /// Adds the contents of a text file, quoted under the file's name.
    pub(crate) fn text_file(self, name: &str, text: &str) -> Self {
        self.with(Part::quote(name, text))
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::default().text(text)
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::default().text(text)
    }
}

impl From<&String> for Prompt {
    fn from(text: &String) -> Self {
        Self::default().text(text)
    }
}
