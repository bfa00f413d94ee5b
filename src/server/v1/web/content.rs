//! The files and tools that a web page sends.

use std::collections::BTreeMap;

use onbook_protocol::{ClientTool, Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Prompt;

/// A tool that the page runs.
#[derive(Deserialize, JsonSchema)]
pub struct PageTool {
    /// It is not needed where the tools are given by name.
    #[serde(default)]
    name: String,
    description: Option<String>,
    /// The JSON Schema of its arguments.
    #[serde(alias = "inputSchema")]
    parameters: Option<Value>,
}

/// The tools that the page runs, as a list or by name.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "give a list of tools, or an object with a tool for each name")]
#[schemars(inline)]
pub enum PageTools {
    List(Vec<PageTool>),
    ByName(BTreeMap<String, PageTool>),
}

impl PageTools {
    pub fn into_tools(self) -> Vec<ClientTool> {
        let tools = match self {
            Self::List(tools) => tools,
            Self::ByName(tools) => {
                tools.into_iter().map(|(name, tool)| PageTool { name, ..tool }).collect()
            }
        };
        tools.into_iter().map(PageTool::into_tool).collect()
    }
}

impl PageTool {
    fn into_tool(self) -> ClientTool {
        let parameters = self.parameters.filter(|schema| *schema != json!({}));
        let parameters =
            parameters.unwrap_or_else(|| json!({ "type": "object", "properties": {} }));
        ClientTool::new(self.name, self.description.unwrap_or_default(), parameters)
    }
}

/// Adds a file by its URL. Only a `data:` URL has content: the server fetches nothing for a client.
pub fn add_url(
    prompt: Prompt,
    name: Option<&str>,
    media_type: Option<&str>,
    url: &str,
) -> Result<Prompt> {
    let Some(data) = url.strip_prefix("data:") else {
        return Ok(prompt.text(format!("Resource {:?} at {url:?}", name.unwrap_or("file"))));
    };
    let (own_type, base64) = data
        .split_once(";base64,")
        .ok_or_else(|| Error::invalid("a file's data URL must have base64"))?;
    Ok(add_file(prompt, name, media_type.filter(|it| !it.is_empty()).unwrap_or(own_type), base64))
}

pub fn add_file(prompt: Prompt, name: Option<&str>, media_type: &str, base64: &str) -> Prompt {
    match name {
        None if media_type.starts_with("image/") => prompt.image(media_type, base64),
        None if media_type.starts_with("audio/") => prompt.audio(media_type, base64),
        name => prompt.file(name.unwrap_or("file"), media_type, base64),
    }
}
