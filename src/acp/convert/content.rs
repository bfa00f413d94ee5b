//! Converts between ACP's content blocks and the parts of a message.

use agent_client_protocol_schema::v1::{
    AudioContent, BlobResourceContents, ContentBlock, EmbeddedResource, EmbeddedResourceResource,
    ImageContent,
};
use onbook_protocol::{Error, Result};

use crate::api::Prompt;

const DEFAULT_MEDIA_TYPE: &str = "application/octet-stream";

pub fn to_prompt(blocks: Vec<ContentBlock>) -> Result<Prompt> {
    blocks.into_iter().try_fold(Prompt::default(), add_block)
}

/// Converts an image, audio or, if it has a `name`, a file.
pub fn media_block(media_type: &str, base64: &str, name: Option<&str>) -> ContentBlock {
    if let Some(uri) = name {
        let file = BlobResourceContents::new(base64, uri).mime_type(media_type.to_owned());
        let file = EmbeddedResourceResource::BlobResourceContents(file);
        ContentBlock::Resource(EmbeddedResource::new(file))
    } else if media_type.starts_with("audio/") {
        ContentBlock::Audio(AudioContent::new(base64, media_type))
    } else {
        ContentBlock::Image(ImageContent::new(base64, media_type))
    }
}

fn add_block(prompt: Prompt, block: ContentBlock) -> Result<Prompt> {
    let unsupported = || Error::invalid("a prompt may hold text, images, audio and resources");
    Ok(match block {
        ContentBlock::Text(content) => prompt.text(content.text),
        ContentBlock::Image(image) => prompt.image(&image.mime_type, image.data),
        ContentBlock::Audio(audio) => prompt.audio(&audio.mime_type, audio.data),
        // A link is not fetched. The model may read it with its tools, which have their own limits.
        ContentBlock::ResourceLink(link) => {
            prompt.text(format!("Resource {:?} at {:?}", link.name, link.uri))
        }
        ContentBlock::Resource(embedded) => match embedded.resource {
            EmbeddedResourceResource::TextResourceContents(file) => {
                prompt.text_file(&file.uri, &file.text)
            }
            EmbeddedResourceResource::BlobResourceContents(file) => {
                let media_type = file.mime_type.as_deref().unwrap_or(DEFAULT_MEDIA_TYPE);
                prompt.file(&file.uri, media_type, file.blob)
            }
            _ => return Err(unsupported()),
        },
        _ => return Err(unsupported()),
    })
}
