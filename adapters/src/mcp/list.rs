//! Reads a server's list of tools.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use rmcp::model::{ListToolsRequest, PaginatedRequestParams};
use serde_json::{Value, json};

use super::{connection::ServerConnection, launch::LaunchPlan, schema};

const MAX_PAGES: usize = 100;
const MAX_TOOLS: usize = 1000;
/// The most bytes that the offered tools may take, since they go with every request.
const MAX_BYTES: usize = 4 << 20;

/// A tool as a server lists it.
#[derive(PartialEq)]
pub struct ListedTool {
    /// The server's own name for the tool.
    pub name: String,
    pub description: String,
    pub schema: Value,
    /// The server's name for each argument that has another in the schema.
    pub renamed: BTreeMap<String, String>,
    pub is_read_only: bool,
}

/// The tools to offer, sorted by name, since a server's own order may change from run to run.
pub async fn read(
    connection: &ServerConnection,
    plan: &LaunchPlan,
) -> Result<Vec<ListedTool>, String> {
    let server = &plan.server;
    let is_wanted = |tool: &ListedTool| {
        server.only_tools.as_ref().is_none_or(|only| only.contains(&tool.name))
            && !server.without_tools.contains(&tool.name)
    };
    if connection.list_can_change().is_none() {
        return Ok(Vec::new());
    }
    let mut tools = BTreeMap::new();
    let mut bytes = 0;
    let mut cursor: Option<String> = None;
    let mut seen_cursors = BTreeSet::new();
    for _ in 0..MAX_PAGES {
        // The specification allows an empty cursor, but some servers use one to end the list.
        let may_be_over = cursor.as_deref() == Some("");
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        let mut page = match connection.ask(ListToolsRequest::with_param(params).into(), None).await
        {
            Err(_) if may_be_over && connection.is_usable() => json!({ "tools": [] }),
            page => page?,
        };
        let entries = page.get_mut("tools").and_then(Value::as_array_mut);
        let entries = entries.ok_or("its answer to tools/list has no `tools`")?;
        let entries = entries.drain(..).map(|entry| plan.result_redactor.redact_json(entry));
        for tool in entries.filter_map(ListedTool::from_entry).filter(is_wanted) {
            let Entry::Vacant(slot) = tools.entry(tool.name.clone()) else { continue };
            bytes += tool.name.len() + tool.description.len() + tool.schema.to_string().len();
            slot.insert(tool);
            if tools.len() > MAX_TOOLS || bytes > MAX_BYTES {
                return Err(format!(
                    "it lists more than {MAX_TOOLS} tools or {MAX_BYTES} bytes; choose some with \
                     only_tools"
                ));
            }
        }
        // A repeated cursor would never end the list.
        cursor = match page["nextCursor"].as_str() {
            Some(next) if seen_cursors.insert(*blake3::hash(next.as_bytes()).as_bytes()) => {
                Some(next.to_owned())
            }
            _ => return Ok(tools.into_values().collect()),
        };
    }
    Err(format!("its list of tools has more than {MAX_PAGES} pages"))
}

impl ListedTool {
    /// Reads an entry of the list. `None` if it has no name, or runs only as an MCP task, which
    /// Onbook cannot call.
    fn from_entry(mut entry: Value) -> Option<Self> {
        if entry["execution"]["taskSupport"] == "required" {
            return None;
        }
        let text = |key: &str| entry[key].as_str().filter(|it| !it.trim().is_empty());
        let name = text("name")?.to_owned();
        let description = text("description").or(text("title")).unwrap_or(&name).to_owned();
        let is_read_only = entry["annotations"]["readOnlyHint"] == true;
        let mut schema =
            schema::normalize(entry.get_mut("inputSchema").map(Value::take).unwrap_or_default());
        let renamed = schema::rename(&mut schema);
        Some(Self { name, description, schema, renamed, is_read_only })
    }
}
