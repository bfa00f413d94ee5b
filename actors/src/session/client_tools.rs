//! Checks the tools that a client declares for its session.

use std::collections::BTreeSet;

use onbook_protocol::{
    ClientTool, DeclaredTool, Error, ErrorCode, Result, ToolDeclarer, ToolDefinition,
};

use super::load::nests_within;
use crate::prompt::Catalog;

const MAX_TOOLS: usize = 128;
/// As JSON, for all of them together.
const MAX_BYTES: usize = 1024 * 1024;
const MAX_SCHEMA_DEPTH: usize = 64;

/// The session's tools once `by` has declared these. An admin replaces all, and anyone else only those
/// that no admin has declared.
pub fn declare(
    existing: &[DeclaredTool],
    tools: Vec<ClientTool>,
    by: ToolDeclarer,
    catalog: &Catalog,
) -> Result<Vec<DeclaredTool>> {
    let stays = |it: &&DeclaredTool| it.by == ToolDeclarer::Admin && by != ToolDeclarer::Admin;
    let mut all = Vec::from_iter(existing.iter().filter(stays).cloned());
    if all.len() + tools.len() > MAX_TOOLS
        || serde_json::to_vec(&tools).is_ok_and(|json| json.len() > MAX_BYTES)
    {
        let message =
            format!("a session may have {MAX_TOOLS} client tools, of {MAX_BYTES} bytes together");
        return Err(Error::too_large(message));
    }
    let mut names = BTreeSet::new();
    for tool in &tools {
        let name = Error::quote(&tool.name);
        if all.iter().any(|kept| kept.tool.name == tool.name) {
            return Err(Error::new(
                ErrorCode::Forbidden,
                format!("only an admin can change the client tool {name}"),
            ));
        }
        let problem = if !ToolDefinition::is_valid_name(&tool.name) {
            "needs a name of up to 64 letters, digits, `_` and `-`"
        } else if !names.insert(&tool.name) {
            "is declared twice"
        } else if tool.name.starts_with("mcp__") || catalog.tenant_tools.get(&tool.name).is_some() {
            "has the name of another tool; choose another"
        } else if tool.parameters["type"] != "object" {
            "needs `parameters` with a JSON Schema whose type is \"object\""
        } else if !nests_within(&tool.parameters, MAX_SCHEMA_DEPTH) {
            "has `parameters` that are nested too deeply"
        } else {
            continue;
        };
        return Err(Error::invalid(format!("the client tool {name} {problem}")));
    }
    all.extend(tools.into_iter().map(|tool| DeclaredTool { tool, by }));
    Ok(all)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{TestSession, error_code};

    fn tool(name: &str) -> ClientTool {
        ClientTool::new(name, "", json!({ "type": "object" }))
    }

    #[test]
    fn a_user_replaces_only_tools_that_no_admin_declared_and_shadows_none() {
        let catalog = &TestSession::new().snapshot.catalog;
        let existing = [("refund", ToolDeclarer::Admin), ("locate", ToolDeclarer::User)]
            .map(|(name, by)| DeclaredTool { tool: tool(name), by });
        for (by, expected) in
            [(ToolDeclarer::User, "refund scroll"), (ToolDeclarer::Admin, "scroll")]
        {
            let all = declare(&existing, vec![tool("scroll")], by, catalog).unwrap();
            assert_eq!(
                Vec::from_iter(all.iter().map(|it| it.tool.name.as_str())).join(" "),
                expected
            );
        }
        let cases = [
            (vec![tool("refund")], ErrorCode::Forbidden),
            (vec![tool("read")], ErrorCode::InvalidInput),
            (vec![tool("mcp__shop__buy")], ErrorCode::InvalidInput),
            (vec![tool("a b")], ErrorCode::InvalidInput),
            (vec![tool("a"), tool("a")], ErrorCode::InvalidInput),
            (vec![ClientTool::new("a", "", json!([]))], ErrorCode::InvalidInput),
            (vec![tool("a"); 128], ErrorCode::LimitExceeded),
        ];
        for (tools, code) in cases {
            assert_eq!(
                error_code(declare(&existing, tools, ToolDeclarer::User, catalog)),
                Some(code)
            );
        }
    }
}
