//! Tools as the model is told of them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One tool, with its JSON written once so that a provider only has to copy it into a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolDefinition {
    pub name: String,
    /// A JSON string, quotes included.
    pub description_json: String,
    pub schema_json: String,
}

impl ToolDefinition {
    pub fn new(name: &str, description: &str, schema: &serde_json::Value) -> Self {
        Self {
            name: name.to_owned(),
            description_json: serde_json::Value::from(description).to_string(),
            schema_json: schema.to_string(),
        }
    }

    pub fn description(&self) -> String {
        serde_json::from_str(&self.description_json).unwrap_or_default()
    }

    pub fn schema(&self) -> serde_json::Value {
        serde_json::from_str(&self.schema_json).unwrap_or_default()
    }

    pub fn spec(&self) -> ToolSpec<'_> {
        let Self { name, description_json, schema_json } = self;
        ToolSpec { name, description: description_json, schema: schema_json }
    }

    /// Whether every provider accepts `name` as a tool's name.
    pub fn is_valid_name(name: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        (1..=64).contains(&name.len()) && name.bytes().all(is_plain)
    }
}

/// A tool that a request offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolSpec<'a> {
    /// Up to 64 letters, digits, `_` and `-`.
    pub name: &'a str,
    /// A JSON string, quotes included.
    pub description: &'a str,
    /// The JSON Schema of its arguments.
    pub schema: &'a str,
}

/// Tools in the order in which they are offered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolSet(pub Vec<Arc<ToolDefinition>>);

impl ToolSet {
    pub fn get(&self, name: &str) -> Option<&ToolDefinition> {
        self.0.iter().find(|tool| tool.name == name).map(Arc::as_ref)
    }
}

/// All the tools of a request: those in the agent's binding, then those of MCP servers.
#[derive(Clone, Copy, Debug)]
pub struct RequestTools<'a> {
    pub bound: &'a [Arc<ToolDefinition>],
    pub mcp: &'a [Arc<ToolDefinition>],
}

impl<'a> RequestTools<'a> {
    pub fn definitions(self) -> impl Iterator<Item = &'a ToolDefinition> + Clone {
        self.bound.iter().chain(self.mcp).map(Arc::as_ref)
    }

    pub fn iter(self) -> impl Iterator<Item = ToolSpec<'a>> + Clone {
        self.definitions().map(ToolDefinition::spec)
    }

    pub fn is_empty(self) -> bool {
        self.bound.is_empty() && self.mcp.is_empty()
    }
}

/// A profile's lists of allowed and forbidden tools. A binding keeps them, because the tools of
/// MCP servers are only known later.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolFilter(Option<Arc<ToolLists>>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct ToolLists {
    only: Option<Vec<String>>,
    without: Vec<String>,
    /// A further filter that a tool must pass.
    #[serde(default, skip_serializing_if = "ToolFilter::allows_all")]
    within: ToolFilter,
}

impl ToolFilter {
    pub fn new(only: Option<Vec<String>>, without: Vec<String>) -> Self {
        let has_lists = only.is_some() || !without.is_empty();
        Self(has_lists.then(|| ToolLists { only, without, within: Self::default() }.into()))
    }

    /// The filter that allows what both this and `outer` do.
    pub fn within(&self, outer: &Self) -> Self {
        let Some(ToolLists { only, without, within }) = self.0.as_deref() else {
            return outer.clone();
        };
        if outer.allows_all() || self == outer {
            return self.clone();
        }
        let (only, without) = (only.clone(), without.clone());
        Self(Some(ToolLists { only, without, within: within.within(outer) }.into()))
    }

    pub fn allows_all(&self) -> bool {
        self.0.is_none()
    }

    /// An entry matches a tool's name in any letter case, a prefix if it ends in `*`, or all the
    /// tools of a server if it is `mcp__SERVER`.
    pub fn allows(&self, tool: &str) -> bool {
        let Some(ToolLists { only, without, within }) = self.0.as_deref() else { return true };
        let matches = |entry: &String| {
            let stem = entry.strip_suffix('*').unwrap_or(entry);
            let (start, rest) = tool.split_at_checked(stem.len()).unwrap_or((tool, ""));
            let is_server = entry.starts_with("mcp__") && rest.starts_with("__");
            start.eq_ignore_ascii_case(stem)
                && (rest.is_empty() || entry.ends_with('*') || is_server)
        };
        only.as_ref().is_none_or(|only| only.iter().any(matches))
            && !without.iter().any(matches)
            && within.allows(tool)
    }

    /// `false` if no tool of any MCP server can pass, so that none needs to be started.
    pub fn may_allow_mcp(&self) -> bool {
        let Some(ToolLists { only, within, .. }) = self.0.as_deref() else { return true };
        let may_match = |entry: &String| entry.starts_with("mcp__") || entry.ends_with('*');
        only.as_ref().is_none_or(|only| only.iter().any(may_match)) && within.may_allow_mcp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_matches_a_name_in_any_case_a_prefix_or_a_whole_server() {
        let cases = [
            ("Read", "read", true),
            ("read", "read_all", false),
            ("read_all", "read", false),
            ("read*", "read_all", true),
            ("*", "write", true),
            ("mcp__shop", "mcp__shop__look", true),
            ("mcp__shop", "mcp__shopping__look", false),
            ("read", "read__all", false),
        ];
        for (entry, tool, matches) in cases {
            let entries = || vec![entry.to_owned()];
            assert_eq!(
                ToolFilter::new(Some(entries()), Vec::new()).allows(tool),
                matches,
                "{entry} {tool}"
            );
            assert_eq!(ToolFilter::new(None, entries()).allows(tool), !matches, "{entry} {tool}");
            assert!(!ToolFilter::new(Some(entries()), entries()).allows(tool));
        }
    }

    fn only(names: &[&str]) -> ToolFilter {
        ToolFilter::new(Some(names.iter().map(|&name| name.to_owned()).collect()), Vec::new())
    }

    fn without(name: &str) -> ToolFilter {
        ToolFilter::new(None, vec![name.to_owned()])
    }

    #[test]
    fn a_filter_within_another_allows_only_what_both_do() {
        let all = ToolFilter::default;
        let cases = [
            (all(), all(), "read write mcp__shop__look", true),
            (all(), only(&["read"]), "read", false),
            (only(&["read", "write"]), only(&["write", "mcp__shop"]), "write", false),
            (only(&["*"]), without("write"), "read mcp__shop__look", true),
            (without("read").within(&without("write")), only(&["*"]), "mcp__shop__look", true),
            (without("read"), without("write").within(&only(&["read", "write"])), "", false),
        ];
        for (one, other, expected, may_allow_mcp) in cases {
            let stored = serde_json::to_string(&one.within(&other)).unwrap();
            let restored = serde_json::from_str(&stored).unwrap();
            for both in [one.within(&other), other.within(&one), restored] {
                let mut allowed = vec!["read", "write", "mcp__shop__look"];
                allowed.retain(|tool| both.allows(tool));
                assert_eq!(allowed.join(" "), expected, "{both:?}");
                assert_eq!(both.may_allow_mcp(), may_allow_mcp, "{both:?}");
            }
        }
    }

    #[test]
    fn a_filter_that_nothing_narrows_is_stored_as_in_format_1() {
        for outer in [ToolFilter::default(), only(&["read"])] {
            let stored = serde_json::to_string(&only(&["read"]).within(&outer)).unwrap();
            assert_eq!(stored, r#"{"only":["read"],"without":[]}"#);
        }
    }
}
