use std::os::unix::fs::PermissionsExt;

use onbook_actors::SOURCE_BUDGET;
use onbook_protocol::PluginFormat;

use super::*;

#[tokio::test]
async fn a_plugin_is_found_by_its_folder_its_manifest_or_a_link() {
    for manifest in [MANIFEST, "p/.kimi-plugin/plugin.json", "p/Kimi.Plugin.json"] {
        let fixture =
            Fixture::new(&[(manifest, r#"{"name": "p", "version": "1.2", "category": [1]}"#)]);
        fixture.link("alias", "p");
        for source in ["p", manifest, "alias", "alias/../p/."] {
            let plugin = fixture.read(source).await.unwrap().unwrap();
            let expected = Plugin {
                version: Some("1.2".into()),
                ..Plugin::new(
                    "p".parse().unwrap(),
                    PluginFormat::Kimi,
                    fixture.path("p"),
                    plugin.content,
                )
            };
            assert_eq!(plugin, expected);
        }
        assert_eq!(fixture.read("absent").await, Ok(None));
    }
}

#[tokio::test]
async fn the_root_manifest_with_the_exact_name_takes_precedence() {
    let other = r#"{"name": "other"}"#;
    let others = [("p/.kimi-plugin/plugin.json", other), ("p/KIMI.plugin.json", other)];
    assert_eq!(Fixture::with_plugin("", &others).plugin().await.id, "p");
}

#[tokio::test]
async fn a_broken_manifest_is_refused_with_its_file_and_line() {
    let deep = format!("{{\"a\":{}", "[".repeat(9999));
    let cases = [
        ("{\n\"name\": \"p\",\n}", " is not a valid JSON object: trailing comma at line 3"),
        ("{\n“name”: “p”}", " is not a valid JSON object: key must be a string at line 2"),
        ("", " is not a valid JSON object: EOF while parsing a value at line 1"),
        ("[]", " is not a valid JSON object: invalid type: sequence, expected a map at line 1"),
        (&deep, " is not a valid JSON object: recursion limit exceeded at line 1"),
        ("{}", ", line 1: the plugin has no name; add one"),
        ("{\n\"name\": \"../P\"}", ", line 2: \"../P\" is not a valid plugin name: use"),
        ("{\n\"name\": \"a\\tb\"}", ", line 2: \"a\\tb\" is not a valid plugin name: use"),
    ];
    for (manifest, problem) in cases {
        let fixture = Fixture::new(&[(MANIFEST, manifest)]);
        let (code, message) = fixture.error_of(fixture.read("p").await);
        assert_eq!(code, ErrorCode::PluginInvalid);
        assert!(message.starts_with(&format!("{MANIFEST}{problem}")), "{message}");
    }
}

#[tokio::test]
async fn a_source_without_a_usable_manifest_is_refused() {
    let fixture = Fixture::new(&[("bare/notes.md", ""), ("elsewhere.json", r#"{"name": "p"}"#)]);
    fixture.fifo("piped/kimi.plugin.json");
    fixture.link("linked/kimi.plugin.json", "../elsewhere.json");
    let cases = [
        ("bare", "bare has no manifest;"),
        ("bare/notes.md", "bare/notes.md is not a manifest;"),
        ("piped", "piped/kimi.plugin.json is not a regular file;"),
        ("linked", "linked/kimi.plugin.json does not stay inside the plugin;"),
    ];
    for (source, start) in cases {
        let (code, message) = fixture.error_of(fixture.read(source).await);
        assert_eq!(code, ErrorCode::PluginInvalid);
        assert!(message.starts_with(start), "{message}");
    }
}

#[tokio::test]
async fn inline_and_file_instructions_load_or_fail_independently() {
    let full = "x".repeat(SOURCE_BUDGET);
    let over = "x".repeat(SOURCE_BUDGET + 1);
    let full_json = format!("{full:?}");
    let over_json = format!("{over:?}");
    let huge = full.repeat(6);
    let both = format!("{full}\n\n{full}");
    let files = [
        ("p/file.md", "\u{feff} File\r\ntext\r\n"),
        ("p/blank.md", " \n"),
        ("p/full.md", &format!("{full}\n")),
        ("p/over.md", &over),
        ("p/huge.md", &huge),
        ("secret.md", "Secret"),
    ];
    let cases = [
        (r#""\ufeff In\r\nline ""#, r#""./file.md""#, Some("In\nline\n\nFile\ntext"), None),
        (r#"" ""#, r#""blank.md""#, None, None),
        (r#""""#, r#"".\\full.md""#, Some(&full), None),
        (&over_json, r#""./file.md""#, Some("File\ntext"), Some("instructions-too-large")),
        ("[1]", r#""./file.md""#, Some("File\ntext"), Some("manifest-field")),
        (r#""In""#, "7", Some("In"), Some("manifest-field")),
        (r#""In""#, r#""./over.md""#, Some("In"), Some("instructions-too-large")),
        (r#""In""#, r#""./huge.md""#, Some("In"), Some("instructions-too-large")),
        (r#""In""#, r#""./absent.md""#, Some("In"), Some("file-missing")),
        (r#""In""#, r#""./""#, Some("In"), Some("file-unreadable")),
        (r#""In""#, r#""../secret.md""#, Some("In"), Some("file-outside")),
        (&full_json, r#""./full.md""#, Some(&both), Some("instructions-never-fit")),
    ];
    for (inline, path, text, code) in cases {
        let fields = format!(r#""systemPrompt": {inline}, "systemPromptPath": {path}"#);
        let library = Fixture::with_plugin(&fields, &files).plugin().await.library;
        let expected = Vec::from_iter(code.map(|code| format!("warning {code} kimi.plugin.json")));
        assert_eq!((library.instructions.as_deref(), diagnostics(&library)), (text, expected));
    }
}

#[tokio::test]
async fn unsupported_keys_are_reported() {
    let fields = r#""apps": {}, "category": "c", "inject": "x", "source": "s", "tools": [1]"#;
    let library = Fixture::with_plugin(fields, &[]).plugin().await.library;
    let message = |key| format!("kimi.plugin.json: {key:?} is not used by Onbook; the rest works");
    let found: Vec<_> = library.diagnostics.iter().map(ToString::to_string).collect();
    assert_eq!(found, ["inject", "tools"].map(message));
}

#[tokio::test]
async fn links_out_of_the_plugin_and_special_files_are_never_read() {
    let files = [("out/SKILL.md", &*definition("out")), ("p/lib/SKILL.md", &definition("in"))];
    let fixture =
        Fixture::with_plugin(r#""skills": "./skills", "systemPromptPath": "./a.md""#, &files);
    fixture.link("p/a.md", fixture.path("out/SKILL.md"));
    fixture.link("p/skills/circle", ".");
    fixture.link("p/skills/in", "../lib");
    fixture.link("p/skills/out", "../../out");
    fixture.fifo("p/skills/pipe.md");
    let plugin = fixture.plugin().await;
    assert_eq!(plugin.library.instructions, None);
    assert_eq!(skills(&plugin.library), ["in skills/in/SKILL.md"]);
    let expected = [
        "warning file-outside kimi.plugin.json",
        "warning file-outside skills/out",
        "warning file-unreadable skills/pipe.md",
        "warning file-outside a.md",
    ];
    assert_eq!(diagnostics(&plugin.library), expected);

    fixture.write("out/SKILL.md", "changed");
    assert_eq!(fixture.plugin().await, plugin);
}

#[tokio::test]
async fn a_plugin_loads_at_each_limit_and_is_refused_past_it() {
    type Set = fn(&mut Limits, usize);
    let mut fixture = Fixture::new(&[(MANIFEST, r#"{"name":"p"}"#), ("p/data/a", "12345678")]);
    let cases: [(&str, usize, Set); 3] = [
        ("file_bytes", 12, |limits, to| limits.file_bytes = to),
        ("plugin_bytes", 20, |limits, to| limits.plugin_bytes = to),
        ("plugin_files", 2, |limits, to| limits.plugin_files = to),
    ];
    for (name, needed, set) in cases {
        fixture.limit(|limits| set(limits, needed));
        assert_eq!(fixture.plugin().await.id, "p");
        fixture.limit(|limits| set(limits, needed - 1));
        let (code, message) = fixture.error_of(fixture.read("p").await);
        assert_eq!(code, ErrorCode::LimitExceeded);
        assert!(message.contains(&format!("{name}, which is {}", needed - 1)), "{message}");
    }
}

#[tokio::test]
async fn the_content_hash_covers_only_paths_bytes_and_executable_bits() {
    let fixture = Fixture::with_plugin("", &[("p/a", "1"), ("p/b", "2")]);
    let duplicate =
        Fixture::with_plugin("", &[("p/b", "2"), ("p/a", "1"), ("p/.git/HEAD", "main")]);
    let mut seen = vec![fixture.plugin().await.content];
    assert_eq!(seen, [duplicate.plugin().await.content]);

    let changes: [&dyn Fn(); 4] = [
        &|| fixture.write("p/a", "3"),
        &|| fs::rename(fixture.path("p/b"), fixture.path("p/c")).unwrap(),
        &|| fs::set_permissions(fixture.path("p/a"), PermissionsExt::from_mode(0o755)).unwrap(),
        &|| fixture.link("p/d", "a"),
    ];
    for change in changes {
        change();
        let content = fixture.plugin().await.content;
        assert!(!seen.contains(&content), "change {}", seen.len());
        seen.push(content);
    }
}
