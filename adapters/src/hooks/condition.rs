//! Tests a call against a hook's `if`, which is one permission rule such as `Bash(git *)`.

use std::path::Path;

use globset::GlobBuilder;
use onbook_protocol::{Plugin, ToolUse};
use serde_json::Value;

use super::tool_call;
use crate::plugins::parse_rule;

/// How much of a call a rule describes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RuleMatch {
    Nothing,
    /// Some of its commands, or perhaps all of it. The hook runs, but cannot allow the call.
    Part,
    Whole,
}

pub fn test(rule: &str, plugin: &Plugin, call: &ToolUse, cwd: &Path) -> RuleMatch {
    let (tool, pattern) = parse_rule(rule).unwrap_or(("*", "*"));
    // A rule for `Edit` covers every way of changing a file.
    let is_named = (tool == "Edit" && call.name == "write")
        || tool_call::names(plugin, &call.name).iter().any(|name| names_tool(tool, name));
    if !is_named {
        return RuleMatch::Nothing;
    }
    let input = tool_call::input(plugin.format, call, cwd);
    let text = |keys: &[&str]| keys.iter().find_map(|key| input.get(*key).and_then(Value::as_str));
    let fits = match call.name.as_str() {
        _ if pattern == "*" => Some(true),
        "shell" => return test_command(pattern, text(&["command"]).unwrap_or_default()),
        "read" | "write" | "edit" => {
            text(&["file_path", "path"]).and_then(|path| test_path(pattern, path, cwd))
        }
        "skill" | "task" => text(&["skill", "subagent_type"]).map(|name| wildcard(pattern, name)),
        _ => None,
    };
    match fits {
        Some(true) => RuleMatch::Whole,
        Some(false) => RuleMatch::Nothing,
        None => RuleMatch::Part,
    }
}

fn names_tool(written: &str, name: &str) -> bool {
    wildcard(written, name)
        || (written.starts_with("mcp__") && name.starts_with(&format!("{written}__")))
}

/// The line is split wherever a command could start, even inside quotes. So a guard may run for a
/// call that it need not see, but misses none that it would see in its own agent program.
fn test_command(pattern: &str, line: &str) -> RuleMatch {
    let stem = pattern.strip_suffix(":*").or_else(|| pattern.strip_suffix(" *"));
    let fits = |command: &str| match stem {
        Some(stem) => wildcard(stem, command) || wildcard(&format!("{stem} *"), command),
        None => wildcard(pattern, command),
    };
    let commands = line.split(|c| ";&|\n()`{}".contains(c)).map(plain_command);
    let results: Vec<_> = commands.filter(|it| !it.is_empty()).map(|it| fits(&it)).collect();
    if results.contains(&true) && !results.contains(&false) {
        RuleMatch::Whole
    } else if results.contains(&true) || fits(line.trim()) {
        RuleMatch::Part
    } else {
        RuleMatch::Nothing
    }
}

/// A command without its quotes, and without the variables and keywords in front of it.
fn plain_command(command: &str) -> String {
    const LEADING: [&str; 12] =
        ["!", "if", "then", "elif", "else", "while", "until", "do", "time", "env", "exec", "nohup"];
    let unquoted = command.replace(['"', '\'', '\\'], "");
    let words = unquoted.split_whitespace();
    words
        .skip_while(|word| word.contains('=') || LEADING.contains(word))
        .collect::<Vec<_>>()
        .join(" ")
}

/// `//` starts at the root, `~/` at the user's home, and any other path at `cwd`. A pattern without
/// a folder matches at any depth. `None` if the pattern is invalid.
fn test_path(pattern: &str, path: &str, cwd: &Path) -> Option<bool> {
    let (base, pattern) = if let Some(rest) = pattern.strip_prefix("//") {
        ("/".into(), rest.to_owned())
    } else if let Some(rest) = pattern.strip_prefix("~/") {
        (std::env::home_dir()?, rest.to_owned())
    } else if pattern.trim_end_matches('/').contains('/') {
        (cwd.to_owned(), pattern.trim_start_matches("./").trim_start_matches('/').to_owned())
    } else {
        ("/".into(), format!("**/{pattern}"))
    };
    let glob =
        GlobBuilder::new(pattern.trim_end_matches('/')).literal_separator(true).build().ok()?;
    let glob = glob.compile_matcher();
    let Ok(relative) = Path::new(path).strip_prefix(base) else { return Some(false) };
    Some(relative.ancestors().any(|path| glob.is_match(path)))
}

/// Whether `text` matches `pattern`, in which only `*` is special.
fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    let find = |text, piece| str::split_once(text, piece).map(|(_, after)| after);
    between.and_then(|between| middle.split('*').try_fold(between, find)).is_some()
}

#[cfg(test)]
mod tests {
    use super::{RuleMatch::*, *};

    #[test]
    fn a_command_rule_matches_each_command_of_a_line() {
        for (pattern, line, expected) in [
            ("git *", "git push", Whole),
            ("git *", "git", Whole),
            ("git:*", "git add . && git commit", Whole),
            ("git *", "gitk", Nothing),
            ("git push *", "git status", Nothing),
            ("git push *", "A=1 \"git\"  push -f", Whole),
            ("git push *", "make && git push", Part),
            ("git *", "git status; rm -rf /", Part),
            ("rm *", "echo $(rm x)", Part),
            ("rm *", "if true; then rm x; fi", Part),
            ("* --force", "git push --force", Whole),
            ("curl * | sh", "curl x | sh", Part),
        ] {
            assert_eq!(test_command(pattern, line), expected, "{pattern} on {line}");
        }
    }

    #[test]
    fn a_path_rule_is_a_glob_from_the_project_or_the_root() {
        for (pattern, path, expected) in [
            ("*.ts", "/p/src/a.ts", Some(true)),
            ("*.ts", "/p/src/a.rs", Some(false)),
            (".env", "/p/app/.env", Some(true)),
            ("src/*.ts", "/p/src/deep/a.ts", Some(false)),
            ("./src/**", "/p/src/deep/a.ts", Some(true)),
            ("/src", "/p/src/a.ts", Some(true)),
            ("//etc/**", "/etc/hosts", Some(true)),
            ("src/**", "/other/src/a.ts", Some(false)),
            ("[", "/p/a", None),
        ] {
            assert_eq!(test_path(pattern, path, Path::new("/p")), expected, "{pattern} on {path}");
        }
    }
}
