//! Writes the content of user messages and tool results for Chat Completions.

use onbook_protocol::Part;

use crate::model::{json::JsonWriter, part::WirePart};

/// Writes one item of a list of parts. `marker` is a further field, or empty.
pub fn write_part(json: &mut JsonWriter, part: WirePart<'_>, marker: &str) {
    match part {
        WirePart::Text(_) | WirePart::Other(_) => {
            part.write_as_text(json.raw(r#"{"type":"text","text":""#)).raw("\"")
        }
        WirePart::Audio { format, media } => json
            .raw(r#"{"type":"input_audio","input_audio":{"format":""#)
            .raw(format)
            .raw(r#"","data":"#)
            .string([&media.base64])
            .raw("}"),
        WirePart::Pdf { name, base64 } => json
            .raw(r#"{"type":"file","file":{"filename":""#)
            .raw(name)
            .raw(r#"","file_data":"data:application/pdf;base64,"#)
            .raw(base64)
            .raw(r#""}"#),
        WirePart::Image { media_type, base64 } => json
            .raw(r#"{"type":"image_url","image_url":{"url":"data:"#)
            .raw(media_type)
            .raw(";base64,")
            .raw(base64)
            .raw(r#""}"#),
    };
    json.raw(marker).raw("}");
}

pub fn has_media(parts: &[Part]) -> bool {
    WirePart::all(parts).any(WirePart::is_media)
}
