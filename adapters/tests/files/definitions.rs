use onbook_protocol::Profile;

use super::*;

async fn library(fields: &str, files: &[(&str, &str)]) -> Library {
    let fixture = Fixture::with_plugin(fields, &[]);
    for (path, name) in files {
        fixture.write(&format!("p/{path}"), definition(name));
    }
    fixture.plugin().await.library
}

#[tokio::test]
async fn skills_are_found_where_the_manifest_says() {
    let files = [
        ("SKILL.md", "root"),
        ("skills/README.md", "readme"),
        ("skills/a/SKILL.md", "a"),
        ("skills/a/Skill.md", "outranked"),
        ("skills/a/copy/SKILL.md", "nested"),
        ("skills/flat.md", "flat"),
        ("skills/group/b/skill.md", ""),
        ("skills/group/notes.md", "notes"),
        ("skills/node_modules/c/SKILL.md", "package"),
    ];
    let all = ["a skills/a/SKILL.md", "flat skills/flat.md", "b skills/group/b/skill.md"];
    let cases: [(&str, &[&str]); 4] = [
        ("", &["root SKILL.md"]),
        (r#""skills": "./skills/""#, &all),
        (r#""skills": "./skills/a""#, &all[..1]),
        (r#""skills": ["./skills/a/SKILL.md", "./skills", "./skills"]"#, &all),
    ];
    for (fields, expected) in cases {
        let library = library(fields, &files).await;
        assert_eq!(skills(&library), expected, "{fields}");
        assert_eq!(library.diagnostics, []);
    }
}

#[tokio::test]
async fn skill_search_stops_at_eight_levels() {
    let files = [("s/1/2/3/4/5/6/7/8/SKILL.md", "in"), ("s/1/2/3/4/5/6/7/x/9/SKILL.md", "out")];
    let library = library(r#""skills": "./s""#, &files).await;
    assert_eq!(skills(&library), ["in s/1/2/3/4/5/6/7/8/SKILL.md"]);
}

#[tokio::test]
async fn sub_skills_are_prefixed_with_their_parents_name() {
    let top = "---\nname: top\ndescription: d\nhas-sub-skill: true\n---";
    let files = [("p/s/SKILL.md", top), ("p/s/a/SKILL.md", &definition("a"))];
    let library = Fixture::with_plugin(r#""skills": "./s""#, &files).plugin().await.library;
    assert_eq!(skills(&library), ["top s/SKILL.md", "top.a s/a/SKILL.md"]);
}

#[tokio::test]
async fn the_first_of_two_files_with_the_same_name_wins() {
    let files = [("s/b.md", "x"), ("s/a.md", "x"), ("agents/a.md", "x"), ("agents/z/b.md", "x")];
    let library = library(r#""skills": "./s""#, &files).await;
    assert_eq!(skills(&library), ["x s/a.md"]);
    assert_eq!(profiles(&library), ["x"]);
    let expected = ["warning duplicate-name s/b.md", "warning duplicate-name agents/z/b.md"];
    assert_eq!(diagnostics(&library), expected);
}

#[tokio::test]
async fn a_description_is_read_as_written() {
    let cases = [
        ("description: Use when: tests fail", "Use when: tests fail"),
        ("description: Use when: tests\n  fail: twice", "Use when: tests fail: twice"),
        ("description: It's for\n  this: 'that' #1\n", "It's for this: 'that' #1"),
        ("description: Does.\nwhen_to_use: Triggers: a, b", "Does. Triggers: a, b"),
        ("description: Plain # note: a comment", "Plain"),
        ("description: \"Quoted: yes\"", "Quoted: yes"),
        ("Description: no", "no"),
        ("description: 1.10 # a version", "1.10"),
        ("base: &words Said twice\ndescription: *words", "Said twice"),
        ("description: >\n  Folded\n  text\n# note", "Folded text"),
        ("description: 'It''s'", "It's"),
    ];
    for (front, description) in cases {
        let text = format!("\n--- \nname: s\n{front}\n---");
        let library = Fixture::with_plugin("", &[("p/SKILL.md", &text)]).plugin().await.library;
        assert_eq!(library.diagnostics, [], "{front}");
        assert_eq!(library.skills[0].description, description);
    }
}

#[tokio::test]
async fn an_invalid_file_gets_one_diagnostic_and_affects_no_other() {
    const YAML_ERROR: &str = "has invalid front matter: ";
    let deep = format!("---\nname: {}\n---", "[".repeat(9999));
    let large = "x".repeat(Limits::default().file_bytes + 1);
    let cases = [
        ("s", "# Title", "line 1: start the file with"),
        ("s", "\n---\nname: bad\n", "line 2: close the front matter"),
        ("s", "---\nname: bad\n{{ what\n---", YAML_ERROR),
        ("s", "---\nname: bad\ndescription:No space\n---", YAML_ERROR),
        ("s", "---\ndescription: \"Quoted\" start\n---", YAML_ERROR),
        ("s", "---\ndescription: Use when: x\nother: a: b\n---", YAML_ERROR),
        ("s", "---\nname: bad\n---", "line 1: `description` is missing"),
        ("s", "---\ndescription: d\nname: '!'\n---", "line 3: `name` must be"),
        ("s", "---\ndescription: d\nuser-invocable: maybe\n---", "line 3: `user-invocable` must"),
        ("s", "---\nname: a\nname: b\n---", YAML_ERROR),
        ("s", "---\nname: a\nName: b\n---", "line 3: `name` is set twice"),
        ("s", "---\ndescription:\n  a: b\n---", "line 2: `description` must be text"),
        ("s", &deep, YAML_ERROR),
        ("s", &large, "is larger than file_bytes"),
        ("agents", "---\ndisallowedTools: [bash, edit\n---", YAML_ERROR),
        ("agents", "---\ndisallowedTools:edit\n---", YAML_ERROR),
        ("agents", "---\nname: a\ntools:\n  read: true\n---", "line 3: `tools` must be"),
        ("agents", "---\n---\ntools: read\n---", "line 3: this looks like front matter"),
        ("agents", "---\ntools: bash(git, edit\n---", "line 2: `tools` must be"),
    ];
    for (folder, text, start) in cases {
        let good = definition("good");
        let bad = format!("{folder}/bad/SKILL.md");
        let files = [("p/s/g.md", &*good), ("p/agents/g.md", &good), (&format!("p/{bad}"), text)];
        let library = Fixture::with_plugin(r#""skills": "./s""#, &files).plugin().await.library;
        assert_eq!(skills(&library), ["good s/g.md"]);
        assert_eq!(profiles(&library), ["good"]);
        let [found] = &library.diagnostics[..] else { panic!("{:?}", library.diagnostics) };
        assert!(found.to_string().starts_with(&format!("{bad}: {start}")), "{found}");
    }
}

#[tokio::test]
async fn a_yaml_error_has_its_line_in_the_file() {
    let text = "\n\n---\ndescription: Use when: tests\n  fail\n\nother: a: b\n---";
    let library = Fixture::with_plugin("", &[("p/SKILL.md", text)]).plugin().await.library;
    let [found] = &library.diagnostics[..] else { panic!("{:?}", library.diagnostics) };
    assert_eq!(found.code, "front-matter-invalid");
    assert!(found.message.contains("line 7"), "{found}");
}

#[tokio::test]
async fn misplaced_front_matter_grants_no_tools() {
    let long = format!("# Scout\n---\ndescription: |\n{}tools: Read\n---", "  More.\n".repeat(30));
    let plain = "# Plain\nYou review code.\nTools: any linter.\n\n---\nName: none";
    for (text, line) in [
        (&*long, 34),
        ("---\n\n---\n\ntools: Read\n---\nLook.", 5),
        ("# Scout\n\n---\ntools: Read\n---\nLook.", 4),
        ("```markdown\n---\nname: scout\ntools: Read\n---\nLook.\n```", 4),
        ("# Scout\n---\nmodel: small\ndisallowed-tools: Bash\ncolor: red\n---\nLook.", 4),
        ("—\ndisallowedTools: Bash\n—\nLook.", 2),
        ("model: small\ntools: Read\n---\nLook.", 2),
    ] {
        let files = [("agents/plain.md", plain), ("agents/scout.md", text)];
        let library = Fixture::in_format(CLAUDE, "", &files).plugin().await.library;
        assert_eq!(profiles(&library), ["plain"]);
        let [found] = &library.diagnostics[..] else { panic!("{:?}", library.diagnostics) };
        assert!(found.message.starts_with(&format!("line {line}: this looks like")), "{found}");
    }
}

#[tokio::test]
async fn a_skill_with_misplaced_front_matter_is_not_offered_to_the_model() {
    let text = "# Deploy\n---\ndisable-model-invocation: true\n---\nShip it.";
    let plugin = Fixture::in_format(CLAUDE, "", &[("skills/deploy/SKILL.md", text)]).plugin().await;
    assert!(plugin.library.skills.is_empty());
    assert!(plugin.library.diagnostics[0].message.starts_with("line 3: this looks like"));
}

#[tokio::test]
async fn a_command_may_show_front_matter_as_an_example() {
    let text = "Write an agent file:\n```\n---\nname: scout\ntools: Read\n---\n```";
    let plugin = Fixture::in_format(CLAUDE, "", &[("commands/write.md", text)]).plugin().await;
    assert_eq!((plugin.commands.len(), &plugin.library.diagnostics[..]), (1, &[][..]));
}

#[tokio::test]
async fn an_agent_file_defines_a_profile() {
    let plain = || Profile::new("scout", "Look.\n---\n${cwd}");
    let cases = [
        ("", plain()),
        ("tools: '*'\nmodel: inherit", plain()),
        ("plugins: false", plain().plugins(false)),
        ("description: Finds\nmodel: small", plain().description("Finds").model("small")),
        ("tools: read, grep", plain().tools(["read", "grep"])),
        ("tools: [read, grep]", plain().tools(["read", "grep"])),
        ("tools:\n- read\n- grep", plain().tools(["read", "grep"])),
        ("tools: []", plain().tools([""; 0])),
        ("tools: Bash(*) Read", plain().tools(["shell", "Bash", "read"])),
        ("disallowedTools: shell,edit", plain().disallowed_tools(["shell", "edit"])),
        ("model: Inherit\ndisallowedTools\u{a0}: edit", plain().disallowed_tools(["edit"])),
        ("disallowed_tools: [bash]", plain().disallowed_tools(["shell", "bash"])),
    ];
    for (front, profile) in cases {
        let text = format!("---\n{front}\n---\n\nLook.\n---\n${{cwd}}\n");
        let fixture = Fixture::with_plugin(r#""agents": "./team""#, &[("p/team/scout.MD", &text)]);
        let expected = Library { profiles: vec![profile], ..Library::default() };
        assert_eq!(fixture.plugin().await.library, expected, "{front}");
    }
}

#[tokio::test]
async fn an_agent_file_without_a_body_keeps_the_base_prompt() {
    let fixture = Fixture::with_plugin("", &[("p/agents/a.md", "---\ntools: read\n---\n")]);
    let expected = Profile::new("a", "${base_prompt}").tools(["read"]);
    assert_eq!(fixture.plugin().await.library.profiles, [expected]);
}
