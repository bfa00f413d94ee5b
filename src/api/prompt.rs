use onbook_protocol::Part;

/// A user's message: text, images, audio and files, in order. Any string converts into one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Prompt {
    pub(super) parts: Vec<Part>,
}

impl Prompt {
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

    fn with(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }
}

/// For ACP and the server.
#[cfg(feature = "server")]
impl Prompt {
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
