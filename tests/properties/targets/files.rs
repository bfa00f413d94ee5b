//! A plugin's manifest, front matter and `@` imports, read from a real folder.

use std::path::{Component, Path};

use onbook_actors::{SOURCE_BUDGET, ports::Files};
use onbook_adapters::{Disk, decode_text};
use onbook_protocol::{ErrorCode, Hash, Limits, Plugin, Result};
use serde_json::{Map, Value};

use super::{Fuzzer, fixtures::ScratchDir};

/// The text of a file beside the plugins, which none of them may read.
const SECRET: &str = "\u{1f512}\u{1f511}\u{1f510}";

/// Manifest paths. An input's first byte selects one.
const MANIFEST_PATHS: [&str; 4] = [
    "0/kimi.plugin.json",
    "1/.claude-plugin/plugin.json",
    "2/.codex-plugin/plugin.json",
    "3/gemini-extension.json",
];

const MANIFESTS: [&str; 4] = [
    r#"0{"name":"p","version":"1","systemPrompt":"Be\r\nbrief.","systemPromptPath":"./a.md",
    "skills":["./skills","../secret.md"],"agents":"a.md","commands":".","skillInstructions":"Go",
    "sessionStart":{"skill":"s"},"hooks":[{"event":"Stop","matcher":"*","command":"x","timeout":5}],
    "mcpServers":{"m":{"command":"x","args":["-v"],"env":{"A":"b"},"cwd":"./","enabled":false}}}"#,
    r#"1{"name":"My.Tools","agents":["skills\\s"],"userConfig":{"a":1},
    "commands":{"c":{"content":"---\nargument-hint: [x]\n---\n$0","model":"m"},"d":{"source":"a.md"}},
    "hooks":{"PreToolUse":[{"matcher":"Bash","hooks":[{"type":"command","command":"x","args":["$y"],"if":"z"}]}]},
    "mcpServers":["a.mcpb",{"h":{"type":"http","url":"${CLAUDE_PROJECT_DIR}","headers":{"A":"b"}}}]}"#,
    r#"2{"version":1.5,"skills":"skills","commands":"a.md","apps":"x","hooks":"a.md","mcpServers":
    {"mcp_servers":{"m":{"url":"u","bearer_token_env_var":"T","env_http_headers":{"A":"B"},"tool_timeout_sec":1.5}}}}"#,
    r#"3{"name":"gé","contextFileName":["${extensionPath}${/}a.md","../secret.md"],
    "mcpServers":{"m":{"command":"x","cwd":"sub","includeTools":["t"],"env_vars":["A"],"timeout":9}}}"#,
];

const DEFINITIONS: [&str; 4] = [
    "---\nname: a\ndescription: About a\ntools: [read, 'Bash(git add:*)']\nmodel: inherit\n---\nBody\n",
    "\n--- \nDescription: Use when: it fails\n  twice\n# note\ndisallowed_tools:\n  - mcp_s_t\n---\n---",
    "---\nname: &n \"a b\"\ndescription: >\n  Folded\nwhen_to_use: *n\nargument-hint: [file]\n\
     arguments: [{name: x}, y]\nuser-invocable: no\ndisable-model-invocation: true\n---\n!`ls` $x",
    "---\n{description: !!str 1.10, tools: 'read, grep', has-sub-skill: on, <<: {type: flow}}\n---",
];

/// An input is the text of these files, with a form feed between them.
const CONTEXT_FILES: [&str; 3] = ["p/GEMINI.md", "p/a.md", "p/sub/b.md"];

const CONTEXTS: [&str; 2] = [
    "One @./a.md two\n@sub/b.md @someone me@a.md `@a.md`\n```\n@a.md\n```\x0cA @sub/b.md\x0cB",
    "@a.md @../secret.md @./no.md\x0c@GEMINI.md é @./sub/../sub/b.md\x0c``@a.md`` @../a.md",
];

pub fn manifests() -> Fuzzer {
    let scratch = scratch();
    for folder in 0..MANIFEST_PATHS.len() {
        scratch.write(&format!("{folder}/a.md"), DEFINITIONS[0]);
        scratch.write(&format!("{folder}/skills/s/SKILL.md"), "---\ndescription: d\n---\nDo $0.");
    }
    Fuzzer::new(MANIFESTS, move |input| {
        let Some((choice, manifest)) = input.split_first() else { return false };
        let place = MANIFEST_PATHS[usize::from(*choice) % MANIFEST_PATHS.len()];
        let plugin = match read(&scratch, &[(place, manifest)]) {
            Ok(plugin) => plugin,
            Err(error) => {
                assert_eq!(error.code(), ErrorCode::PluginInvalid);
                assert!(error.to_string().contains(place) && error.to_string().contains("line "));
                return false;
            }
        };
        serde_json::from_str::<Map<String, Value>>(&decode_text(manifest).unwrap()).unwrap();
        let skills = plugin.library.skills.iter().map(|skill| &skill.file);
        for file in skills.chain(plugin.commands.iter().map(|command| &command.file)) {
            assert!(file.components().all(|part| matches!(part, Component::Normal(_))), "{file:?}");
        }
        true
    })
}

pub fn front_matter() -> Fuzzer {
    let scratch = scratch();
    let files = ["p/SKILL.md", "p/agents/a.md"];
    scratch.write("p/kimi.plugin.json", r#"{"name":"p"}"#);
    let library =
        move |text: &[u8]| read(&scratch, &files.map(|file| (file, text))).unwrap().library;
    Fuzzer::new(DEFINITIONS, move |input| {
        let found = library(input);
        let text = decode_text(input).unwrap_or_default();
        // Each file is either loaded or has a diagnostic.
        for (file, taken) in files.iter().zip([found.skills.len(), found.profiles.len()]) {
            let is_reason = |code: &str| code == "front-matter-invalid" || code == "file-encoding";
            let about = found.diagnostics.iter().filter(|it| Path::new(file).ends_with(&it.file));
            assert_eq!(taken + about.filter(|it| is_reason(&it.code)).count(), 1, "{found:?}");
        }
        for diagnostic in &found.diagnostics {
            let line = diagnostic.message.strip_prefix("line ").and_then(|it| it.split_once(':'));
            let line: usize = line.map_or(1, |(number, _)| number.parse().unwrap());
            assert!((1..=text.lines().count().max(1)).contains(&line), "{diagnostic}");
        }
        for template in found.profiles.iter().map(|profile| profile.template.as_str()) {
            assert!(text.trim_end().ends_with(template) || template == "${base_prompt}");
        }

        // Quoted input must parse as a plain value, even when another line needs the quoting
        // fallback.
        let description = format!("<{}>", String::from_utf8_lossy(input));
        let escape = |c: char| match c {
            ' '..='~' if c != '"' && c != '\\' => c.to_string(),
            _ => format!("\\U{:08x}", u32::from(c)),
        };
        let quoted: String = description.chars().map(escape).collect();
        let rest = ["", "argument-hint: [a] [b]\n"][input.len() % 2];
        let text = format!("---\ndescription: \"{quoted}\"\n{rest}tools: read\n---");
        let profile = library(text.as_bytes()).profiles.remove(0);
        assert_eq!((profile.description, profile.tools), (description, Some(vec!["read".into()])));
        !found.skills.is_empty()
    })
}

pub fn imports() -> Fuzzer {
    let scratch = scratch();
    scratch.write("p/gemini-extension.json", r#"{"name":"p"}"#);
    Fuzzer::new(CONTEXTS, move |input| {
        let mut texts = input.splitn(CONTEXT_FILES.len(), |byte| *byte == b'\x0c');
        let files = CONTEXT_FILES.map(|file| (file, texts.next().unwrap_or_default()));
        let library = read(&scratch, &files).unwrap().library;
        let text = decode_text(files[0].1).ok();
        let (Some(rendered_text), Some(text)) = (library.instructions.as_deref(), text.as_deref())
        else {
            let is_import = |word: &str| word.trim().is_empty() || word.starts_with('@');
            let can_be_blank = |text: String| text.split([' ', '\t', '\n']).all(is_import);
            assert!(text.is_some_and(can_be_blank) || !library.diagnostics.is_empty());
            return false;
        };
        assert!(rendered_text.len() <= SOURCE_BUDGET);
        assert!(text.contains('@') || rendered_text == text.trim());
        // Every word that is not an import is kept, in order.
        let words = text.split([' ', '\t', '\n']).filter(|word| !word.starts_with('@'));
        let mut rest = rendered_text;
        for word in words {
            rest = rest.split_once(word.trim()).expect("a word is lost").1;
        }
        if !text.contains('`') {
            let code = format!("```\n{text}\n```");
            let library = read(&scratch, &[(files[0].0, code.as_bytes())]).unwrap().library;
            assert_eq!(library.instructions.as_deref(), Some(&*code));
        }
        true
    })
}

fn scratch() -> ScratchDir {
    let scratch = ScratchDir::new();
    scratch.write("secret.md", format!("---\ndescription: {SECRET}\n---\n{SECRET}"));
    scratch
}

/// Writes these files, reads the plugin, and checks the invariants of every plugin.
fn read(scratch: &ScratchDir, files: &[(&str, &[u8])]) -> Result<Plugin> {
    let folder = scratch.root.join(files[0].0.split('/').next().unwrap());
    let read = || -> Result<Plugin> {
        let plugin = scratch
            .block_on(Disk::new(None, Limits::default()).read_plugin(&folder, None, None))?;
        Ok(Plugin { content: Hash::default(), ..plugin.unwrap() })
    };
    for (file, bytes) in files {
        scratch
            .write(file, decode_text(bytes).map_or(bytes.to_vec(), |text| as_windows_saves(&text)));
    }
    let from_windows = read();
    for (file, bytes) in files {
        scratch.write(file, bytes);
    }
    let plugin = read();
    assert_eq!(plugin, from_windows);
    let plugin = plugin?;

    let stored = serde_json::to_string(&plugin).unwrap();
    assert_eq!(serde_json::from_str::<Plugin>(&stored).unwrap(), plugin);
    assert!(!stored.contains(SECRET));
    let names = (plugin.library.skills.iter().map(|skill| &*skill.name))
        .chain(plugin.library.profiles.iter().map(|profile| &*profile.name))
        .chain(plugin.commands.iter().map(|command| &*command.name));
    for name in names {
        assert!(name.chars().all(|c| c.is_alphanumeric() || "-_.+:/ ".contains(c)), "{name:?}");
    }
    Ok(plugin)
}

fn as_windows_saves(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
