//! The parts of a message as servers take them.

use onbook_protocol::{Media, Part, Text};

use super::json::JsonWriter;

/// Sent where a server requires content and there is none.
const NO_TEXT: &str = "(no text)";
const UNREADABLE_IMAGE: &str = "[an image that is not PNG, JPEG, GIF or WebP]";
/// The most that servers are trusted to take of a file's name.
const MAX_NAME_BYTES: usize = 200;

/// A part of a message, ready to be written into a request. Its text is already JSON-escaped.
#[derive(Clone, Copy)]
pub enum WirePart<'a> {
    Text(&'a str),
    Image {
        media_type: &'static str,
        base64: &'a str,
    },
    Pdf {
        name: &'a str,
        base64: &'a str,
    },
    Audio {
        format: &'static str,
        media: &'a Media,
    },
    /// Media that no API accepts.
    Other(&'a Media),
}

impl<'a> WirePart<'a> {
    /// Converts `parts`. The result is never empty and has no blank text: a part that a server
    /// refuses would stay in the history and fail every later request.
    pub fn all(parts: &'a [Part]) -> impl Iterator<Item = Self> + Clone {
        let kept = parts.iter().filter(|part| !matches!(part, Part::Text(text) if text.is_blank()));
        let filler = kept.clone().next().is_none().then_some(Self::Text(NO_TEXT));
        kept.map(Self::of).chain(filler)
    }

    pub fn text(text: &'a Text) -> Self {
        Self::Text(if text.is_blank() { NO_TEXT } else { text.json_escaped() })
    }

    /// Whether some API accepts the part as something other than text.
    pub fn is_media(self) -> bool {
        !matches!(self, Self::Text(_) | Self::Other(_))
    }

    /// Writes the text, or a placeholder for media, inside an open JSON string.
    pub fn write_as_text(self, json: &mut JsonWriter) -> &mut JsonWriter {
        match self {
            Self::Text(text) => json.raw(text),
            Self::Image { .. } => json.raw("[image]"),
            Self::Pdf { .. } => json.raw("[file]"),
            Self::Audio { media, .. } | Self::Other(media) => {
                json.raw("[Left out, as the model cannot take it: ");
                json.raw(media.media_type.json_escaped());
                if let Some(name) = &media.name {
                    json.raw(" from ").raw(name.json_escaped());
                }
                json.raw("]")
            }
        }
    }

    fn of(part: &'a Part) -> Self {
        let media = match part {
            Part::Text(text) => return Self::text(text),
            Part::Media(media) => media,
        };
        let base64 = media.base64.json_escaped();
        match media.media_type.as_str() {
            "application/pdf" => Self::Pdf { name: pdf_name(media), base64 },
            "audio/wav" | "audio/wave" | "audio/x-wav" | "audio/vnd.wave" => {
                Self::Audio { format: "wav", media }
            }
            "audio/mpeg" | "audio/mp3" => Self::Audio { format: "mp3", media },
            "image/jpg" => Self::Image { media_type: "image/jpeg", base64 },
            given => match Media::IMAGE_TYPES.into_iter().find(|known| *known == given) {
                Some(media_type) => Self::Image { media_type, base64 },
                None if media.is_image() => Self::Text(UNREADABLE_IMAGE),
                None => Self::Other(media),
            },
        }
    }
}

/// Writes the parts as one string, each on a new line.
pub fn lines<'j, 'a>(
    json: &'j mut JsonWriter,
    parts: impl IntoIterator<Item = WirePart<'a>>,
) -> &'j mut JsonWriter {
    json.raw("\"");
    for (index, part) in parts.into_iter().enumerate() {
        part.write_as_text(json.raw(if index == 0 { "" } else { r"\n" }));
    }
    json.raw("\"")
}

/// The file name to send with a PDF. Some servers take the type from its extension.
fn pdf_name(media: &Media) -> &str {
    let last = media.name.as_ref().and_then(|name| name.json_escaped().rsplit('/').next());
    last.filter(|name| name.len() <= MAX_NAME_BYTES && name.ends_with(".pdf"))
        .unwrap_or("document.pdf")
}
