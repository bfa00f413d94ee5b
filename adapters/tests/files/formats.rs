//! Where each plugin format keeps its skills, agents, commands, hooks and servers.

use onbook_protocol::{PluginSummary, Skill};

use super::*;

const HOOKS: &str = r#"{"hooks": {"SessionStart": [{"hooks": [{"command": "hi"}]}]}}"#;
const MORE_HOOKS: &str = r#"{"SessionEnd": [{"hooks": [{"command": "bye"}]}]}"#;

/// A file in every default location, and one in a custom location for each kind, under `x/`.
const EVERYTHING: [(&str, &str); 16] = [
    ("GEMINI.md", "Always\non"),
    ("skills/s/SKILL.md", "---\ndescription: Use when: it fails\n---\nBody"),
    ("skills/group/deep/SKILL.md", "---\ndescription: d\n---"),
    ("x/skills/xs/SKILL.md", "---\ndescription: d\n---"),
    ("agents/a.md", "---\ndescription: d\ntools: Read\n---\nTwo\nlines"),
    ("x/xa.md", "---\ndescription: d\n---"),
    ("commands/c.md", "---\ndescription: d\n---"),
    ("commands/git/push.md", "# Push"),
    ("commands/git/pull.toml", "description = 'Pull'\nprompt = '''\nPull\nnow'''"),
    ("x/xc.md", "---\ndescription: d\n---"),
    ("hooks/hooks.json", HOOKS),
    ("x/hooks.json", MORE_HOOKS),
    (".mcp.json", "{\n\"m\": {\"command\": \"m\"}}"),
    ("mcp.json", r#"{"$schema": "", "mcpServers": {"pm": {"command": "m"}}}"#),
    ("x/mcp.json", r#"{"mcpServers": {"xm": {"command": "m"}}}"#),
    ("x/about.md", "About"),
];

/// Lists the plugin's format, skills, agents, commands, servers and hook events.
fn outline(plugin: &Plugin) -> String {
    let it = PluginSummary::of(plugin);
    let lists = [it.skills, it.agents, it.commands, it.mcp_servers, it.hook_events];
    format!("{}|{}", it.format, lists.map(|names| names.join(" ")).join("|"))
}

#[tokio::test]
async fn declared_paths_extend_or_replace_the_default_paths_per_format() {
    let declared = r#""skills": "./x/skills", "agents": ["./x/xa.md"], "commands": "./x/xc.md",
        "hooks": "./x/hooks.json", "mcpServers": "./x/mcp.json""#;
    let cases = [
        (KIMI, "", "kimi||a|||"),
        (KIMI, r#""commands": "./commands", "skills": "./skills""#, "kimi|deep s|a|c git/push||"),
        (CLAUDE, "", "claude|s|a|c git:push|m|SessionStart"),
        (CLAUDE, declared, "claude|s xs|xa|xc|m xm|SessionEnd SessionStart"),
        (CODEX, "", "codex|deep s source-command-c|||m|SessionStart"),
        (CODEX, declared, "codex|source-command-xc xs|||xm|SessionEnd"),
        (CODEX, r#""hooks": {}, "skills": [], "commands": []"#, "codex|deep s|||m|"),
        (GEMINI, "", "gemini|s|a|git:pull||SessionStart"),
        ("plugin.json", r#""$schema": "https://agent-plugins.org/1""#, "codex|deep s|||pm|"),
        ("plugin.json", "", "claude|s|a|c git:push|m|SessionStart"),
    ];
    for (manifest, fields, expected) in cases {
        let plugin = Fixture::in_format(manifest, fields, &EVERYTHING).plugin().await;
        assert_eq!(outline(&plugin), expected, "{manifest} {fields}");
    }
}

#[tokio::test]
async fn encoding_and_line_endings_do_not_affect_a_plugin() {
    let encoders: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| utf16(&format!("\u{feff}{}", text.replace('\n', "\r\n")), u16::to_le_bytes),
        |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
    ];
    for manifest in [KIMI, CLAUDE, CODEX, GEMINI] {
        let fixture = Fixture::in_format(manifest, "", &EVERYTHING);
        let clean = fixture.plugin().await;
        for encode in encoders {
            for (path, text) in EVERYTHING.iter().chain([&(manifest, "{\n\"name\": \"p\"}")]) {
                fixture.write(&format!("p/{path}"), encode(text));
            }
            assert_eq!(Plugin { content: clean.content, ..fixture.plugin().await }, clean);
        }
    }
}

#[tokio::test]
async fn the_format_is_detected_from_the_layout_without_a_manifest() {
    let cases: [(&[&str], &str, &str); 4] = [
        (&["SKILL.md", "more/SKILL.md", "agents/a.md"], "n0", "skills|n0||||"),
        (&["skills/a/SKILL.md", "skills/b/c/SKILL.md"], "p", "skills|n0 n1||||"),
        (&["a/SKILL.md", "notes.md"], "p", "skills|n0||||"),
        (&["skills/a/SKILL.md", "commands/c.md"], "p", "claude|n0||c||"),
    ];
    for (files, id, expected) in cases {
        let fixture = Fixture::new(&[]);
        for (n, file) in files.iter().enumerate() {
            fixture.write(&format!("p/{file}"), definition(&format!("n{n}")));
        }
        let plugin = fixture.plugin().await;
        assert_eq!((plugin.id.as_str(), &*outline(&plugin)), (id, expected));
    }
}

#[tokio::test]
async fn foreign_plugin_names_are_mapped_to_valid_ids() {
    let id = async |name: &str| {
        let fixture =
            Fixture::new(&[(&format!("p/{CLAUDE}"), &format!(r#"{{"name": "{name}"}}"#))]);
        let plugin = fixture.plugin().await;
        assert_eq!(diagnostics(&plugin.library), [format!("info name-mapped {CLAUDE}")]);
        plugin.id
    };
    assert_eq!(id("_My.Tools").await, "my-tools");
    assert_ne!(id("工具").await, id("笔记").await);
    assert_ne!(id(&"a".repeat(65)).await, id(&"a".repeat(66)).await);

    let files = [("skills/s/SKILL.md", &*definition("ce:plan")), ("commands/do it.md", "Go")];
    assert_eq!(
        outline(&Fixture::in_format(CLAUDE, "", &files).plugin().await),
        "claude|ce-plan||do-it||"
    );
    assert_eq!(Fixture::new(&[(&format!("p/{CODEX}"), "{}")]).plugin().await.id, "p");
}

#[tokio::test]
async fn front_matter_sets_skill_visibility_and_argument_hints() {
    let plain = |about: &str| Skill::new("s".into(), about.into(), "skills/s/SKILL.md".into());
    let hinted = |hint: &str| Skill { hint: Some(hint.into()), ..plain("Title") };
    let cases = [
        ("description: Does.\nwhen_to_use: Often.", plain("Does. Often.")),
        ("disable-model-invocation: true", Skill { user_only: true, ..plain("Title") }),
        ("disableModelInvocation: 'yes'", Skill { user_only: true, ..plain("Title") }),
        ("user-invocable: false", Skill { model_only: true, ..plain("Title") }),
        ("argument-hint: [file]", hinted("[file]")),
        ("argument-hint: [file] [line]", hinted("[file] [line]")),
        ("arguments: [from, to]", hinted("[from] [to]")),
    ];
    for (front, skill) in cases {
        let text = format!("---\n{front}\n---\n# Title\nBody");
        let plugin = Fixture::in_format(CLAUDE, "", &[("skills/s/SKILL.md", &text)]).plugin().await;
        assert_eq!(plugin.library, Library { skills: vec![skill], ..Library::default() });
    }
}

#[tokio::test]
async fn a_tool_pattern_never_grants_the_whole_tool() {
    let agent = "---\ntools: Bash(git add:*), read_file, WebFetch, mcp__plugin_p_db__query\n\
        disallowedTools: Write(*.env)\n---";
    let library = Fixture::in_format(CLAUDE, "", &[("agents/a.md", agent)]).plugin().await.library;
    let granted = ["read", "read_file", "WebFetch", "mcp__db__query", "mcp__plugin_p_db__query"];
    assert_eq!(library.profiles[0].tools.as_deref().unwrap(), granted);
    assert_eq!(library.profiles[0].disallowed_tools, ["write"]);
    let expected = ["warning unsupported", "info unknown-tool", "warning unsupported"];
    assert_eq!(diagnostics(&library), expected.map(|it| format!("{it} agents/a.md")));
}

#[tokio::test]
async fn unsupported_features_are_reported() {
    let cases = [
        (CLAUDE, r#""lspServers": {"go": {}}"#, ("a", ""), "\"lspServers\""),
        (CLAUDE, r#""mcpServers": "./a.mcpb""#, ("a.mcpb", ""), "a.mcpb"),
        (CLAUDE, "", (".lsp.json", "{}"), ".lsp.json"),
        (CLAUDE, "", ("commands/c.md", "Status: !`git status`"), "commands/c.md: !`"),
        (CLAUDE, "", ("SKILL.md", "---\ncontext: fork\n---\nGo"), "`context`"),
        (CLAUDE, "", ("agents/a.md", "---\neffort: max\n---"), "`effort`"),
        (CLAUDE, "", ("agents/a.md", "See ${CLAUDE_PLUGIN_ROOT}"), "variables"),
        (CODEX, "", ("hooks.json", HOOKS), "hooks.json"),
        (CODEX, "", ("commands/c.md", "No description"), "commands/c.md"),
        (GEMINI, r#""excludeTools": ["run_shell_command"]"#, ("a", ""), "\"excludeTools\""),
        (GEMINI, "", ("commands/c.toml", "prompt = 'See !{ls}'"), "`!{"),
        (GEMINI, "", ("commands/c.toml", "prompt = 'See @{a}'"), "`@{"),
    ];
    for (manifest, fields, file, words) in cases {
        let library = Fixture::in_format(manifest, fields, &[file]).plugin().await.library;
        let [found] = &library.diagnostics[..] else { panic!("{words}: {library:?}") };
        assert!(found.code == "unsupported" && found.to_string().contains(words), "{found}");
    }
}

#[tokio::test]
async fn a_broken_file_is_skipped_and_reported_with_its_line() {
    let cases = [
        (GEMINI, ("commands/z.toml", "\nprompt = 7"), "gemini|s|a|git:pull||SessionStart"),
        (CLAUDE, ("commands/z.md", "\n---\nopen: 1"), "claude|s|a|c git:push|m|SessionStart"),
        (CLAUDE, ("hooks/hooks.json", "{\n,}"), "claude|s|a|c git:push|m|"),
        (CLAUDE, (".mcp.json", "{\n// no\n}"), "claude|s|a|c git:push||SessionStart"),
    ];
    for (manifest, (file, text), expected) in cases {
        let files = [&EVERYTHING[..], &[(file, text)]].concat();
        let plugin = Fixture::in_format(manifest, "", &files).plugin().await;
        let [found] = &plugin.library.diagnostics[..] else { panic!("{plugin:?}") };
        assert!(found.to_string().starts_with(&format!("{file}: ")), "{found}");
        assert!(found.message.contains("line 2"), "{found}");
        assert_eq!(outline(&plugin), expected);
    }
}

#[tokio::test]
async fn a_session_start_skill_must_exist_and_fit_the_budget() {
    let long = definition("s") + &"x".repeat(onbook_actors::SOURCE_BUDGET);
    for (name, code) in [("other", "manifest-field"), ("s", "instructions-too-large")] {
        let fields = format!(r#""sessionStart": {{"skill": "{name}"}}"#);
        let plugin = Fixture::in_format(KIMI, &fields, &[("SKILL.md", &long)]).plugin().await;
        assert_eq!(diagnostics(&plugin.library), [format!("warning {code} {KIMI}")]);
        assert_eq!((plugin.opening, plugin.library.skills.len()), (None, 1));
    }
}
