//! The parts of a message: text, and images, audio and other files.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    text::{HoldsText, Text},
};

const MAX_NAME_BYTES: usize = 4096;
/// Writes padding, and does not insist on it.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(Text),
    Media(Media),
}

/// Content that is not text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Media {
    /// Such as `image/png`, in lower case.
    pub media_type: Text,
    /// Its bytes.
    pub base64: Text,
    /// The name or address of the file that it was given as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Text>,
}

#[doc(hidden)]
impl Media {
    /// The types of image that every provider takes.
    pub const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

    pub fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }

    pub fn is_audio(&self) -> bool {
        self.media_type.starts_with("audio/")
    }

    /// How it is shown in plain text.
    pub fn label(&self) -> &'static str {
        match self {
            _ if self.is_image() => "[image]",
            _ if self.is_audio() => "[audio]",
            _ => "[file]",
        }
    }

    /// The text that replaces it when it is dropped from the history.
    pub(crate) fn placeholder(&self) -> Text {
        let what = match &self.name {
            Some(name) => format!("The file {:?}", name.as_str()),
            None if self.is_image() => "An image".to_owned(),
            None => "Audio".to_owned(),
        };
        format!("[{what} was here. It could not be kept in the request.]").into()
    }

    /// An estimate of its share of a context window. The provider's count corrects it later.
    pub(crate) fn weight(&self) -> usize {
        // Providers scale an image down to about 1,500 tokens, whatever its size.
        const IMAGE: usize = 6_000;
        if self.is_image() { IMAGE } else { (self.base64.len() / 32).clamp(IMAGE, 10 * IMAGE) }
    }

    /// Validates media from a user and converts it to the form that is stored. A text file becomes
    /// a text part, which every model can read.
    pub fn normalise(self) -> Result<Part> {
        let is_invalid =
            |name: &Text| name.len() > MAX_NAME_BYTES || name.contains(char::is_control);
        if self.name.as_ref().is_some_and(is_invalid) {
            let rule = format!("a file's name must be one line of up to {MAX_NAME_BYTES} bytes");
            return Err(Error::invalid(rule));
        }
        let media_type = bare_type(&self.media_type).ok_or_else(|| {
            let given = Error::quote(&self.media_type);
            Error::invalid(format!("{given} is not a media type; give one such as image/png"))
        })?;
        // Many encoders break their lines.
        let bytes = BASE64.decode(self.base64.split_ascii_whitespace().collect::<String>());
        let bytes = bytes.map_err(|cause| {
            let advice = "send plain base64, with no `data:` before it";
            Error::invalid(format!("the {media_type} data is not base64 ({cause}); {advice}"))
        })?;
        let is_text = media_type.starts_with("text/")
            || ["/json", "+json", "/xml", "+xml"].iter().any(|end| media_type.ends_with(end));
        if let Some(name) = self.name.as_ref().filter(|_| is_text)
            && let Ok(text) = str::from_utf8(&bytes)
        {
            return Ok(Part::quote(name, text.trim_start_matches('\u{feff}')));
        }
        let base64 = BASE64.encode(bytes).into();
        let media = Self { media_type: media_type.into(), base64, name: self.name };
        let problem = match &media.name {
            _ if media.base64.is_empty() => "is empty; leave it out",
            None if !media.is_image() && !media.is_audio() => {
                "is neither an image nor audio; send it as a file"
            }
            _ => return Ok(Part::Media(media)),
        };
        Err(Error::invalid(format!("the {} data {problem}", media.media_type)))
    }
}

impl Part {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Media(media) => media.label(),
        }
    }

    /// Its size on the wire.
    pub fn bytes(&self) -> usize {
        let (Self::Text(text) | Self::Media(Media { base64: text, .. })) = self;
        text.len()
    }

    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Media(media) => media.weight(),
        }
    }

    pub fn media(name: Option<&str>, media_type: &str, base64: impl Into<String>) -> Self {
        let (media_type, base64) = (media_type.into(), base64.into().into());
        Self::Media(Media { media_type, base64, name: name.map(Into::into) })
    }

    /// A file's text, in a Markdown code block that nothing in the text can close.
    pub fn quote(name: &str, text: &str) -> Self {
        let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        Self::Text(format!("Resource at {name:?}:\n{fence}\n{text}\n{fence}").into())
    }
}

impl HoldsText for Part {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        let (Self::Text(text) | Self::Media(Media { base64: text, .. })) = self;
        visit(text);
    }
}

/// A media type in lower case and without its parameters.
fn bare_type(given: &str) -> Option<String> {
    let bare_type = given.split(';').next()?.trim();
    let is_word = |word: &str| {
        (1..128).contains(&word.len())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "!#$&^_.+-".contains(c))
    };
    let (kind, subtype) = bare_type.split_once('/')?;
    (is_word(kind) && is_word(subtype)).then(|| bare_type.to_ascii_lowercase())
}
