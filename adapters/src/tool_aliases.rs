//! What other hosts call the built-in tools.

use onbook_protocol::PluginFormat;

/// Ours, then Claude Code's and Codex's, Kimi Code's, and Gemini CLI's. The usual name is first.
const ALIASES: [(&str, [&[&str]; 3]); 9] = [
    (
        "read",
        [&["Read"], &["Read", "ReadFile", "ReadMediaFile"], &["read_file", "read_many_files"]],
    ),
    ("write", [&["Write"], &["Write", "WriteFile"], &["write_file"]]),
    ("edit", [&["Edit", "MultiEdit", "apply_patch"], &["Edit", "StrReplaceFile"], &["replace"]]),
    ("glob", [&["Glob", "LS"], &["Glob"], &["glob", "list_directory"]]),
    ("grep", [&["Grep"], &["Grep"], &["grep_search", "search_file_content"]]),
    ("shell", [&["Bash"], &["Bash", "Shell"], &["run_shell_command"]]),
    ("skill", [&["Skill"], &["Skill"], &["activate_skill"]]),
    ("task", [&["Agent", "Task"], &["Agent", "Task"], &["invoke_agent"]]),
    ("exit_plan", [&["ExitPlanMode"], &["ExitPlanMode"], &["exit_plan_mode"]]),
];

/// Our name for a tool of any host's.
pub fn ours(name: &str) -> Option<&'static str> {
    let matches = |known: &&str| known.eq_ignore_ascii_case(name);
    let found = ALIASES
        .iter()
        .find(|(ours, theirs)| matches(ours) || theirs.iter().copied().flatten().any(matches));
    found.map(|(ours, _)| *ours)
}

/// Whether `name` is some host's name for one of our tools.
pub fn is_tool_alias(name: &str) -> bool {
    ours(name).is_some()
}

/// The names that a format has for one of our tools.
pub fn theirs(ours: &str, format: PluginFormat) -> &'static [&'static str] {
    ALIASES.iter().find(|(name, _)| *name == ours).map_or(&[], |(_, theirs)| theirs[column(format)])
}

/// A format's column in a table of other hosts' names.
pub(crate) fn column(format: PluginFormat) -> usize {
    match format {
        PluginFormat::Kimi => 1,
        PluginFormat::Gemini => 2,
        _ => 0,
    }
}
