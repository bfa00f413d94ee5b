//! The runtime's or a tenant's rules for tool calls, by the tool's name.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::ports::Verdict;

/// What happens to the calls of a tool that the mode lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ToolRule {
    /// They run without asking.
    Allow,
    /// The user is asked each time.
    Ask,
    /// An admin is asked each time.
    Admin,
    /// They are refused.
    Deny,
}

/// Each key is a tool's name, in which `*` stands for any characters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolRules(pub BTreeMap<String, ToolRule>);

impl ToolRules {
    /// The matching pattern with the most other characters counts, and of two such the stricter.
    pub(crate) fn verdict(&self, tool: &str) -> Verdict {
        let matching = self.0.iter().filter(|(pattern, _)| matches(pattern, tool));
        let best = matching.max_by_key(|(pattern, rule)| {
            (!pattern.contains('*'), pattern.bytes().filter(|byte| *byte != b'*').count(), **rule)
        });
        match best.map(|(_, rule)| rule) {
            None => Verdict::Usual,
            Some(ToolRule::Allow) => Verdict::Allow,
            Some(ToolRule::Ask) => Verdict::Ask,
            Some(ToolRule::Admin) => Verdict::AskAdmin,
            Some(ToolRule::Deny) => Verdict::Deny(format!("`{tool}` may not be used here.")),
        }
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(head).and_then(|name| name.strip_suffix(tail));
    let find =
        |name| middle.split('*').try_fold(name, |name: &str, part| Some(name.split_once(part)?.1));
    inner.and_then(find).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_pattern_counts_and_then_the_strictest() {
        let rules = [
            ("mcp__*", ToolRule::Ask),
            ("mcp__crm__*", ToolRule::Allow),
            ("mcp__crm__refund", ToolRule::Admin),
            ("a*", ToolRule::Allow),
            ("*z", ToolRule::Admin),
            ("x*y*x", ToolRule::Ask),
        ];
        let rules = ToolRules(rules.map(|(pattern, rule)| (pattern.to_owned(), rule)).into());
        let cases = [
            ("mcp__shop__buy", Verdict::Ask),
            ("mcp__crm__find", Verdict::Allow),
            ("mcp__crm__refund", Verdict::AskAdmin),
            ("az", Verdict::AskAdmin),
            ("x1y2x", Verdict::Ask),
            ("x", Verdict::Usual),
            ("xx", Verdict::Usual),
        ];
        for (tool, expected) in cases {
            assert_eq!(rules.verdict(tool), expected, "{tool}");
        }
    }
}
