//! A plugin's manifest, front matter and `@` imports, read from a real folder.

use std::path::{Component, Path};

use onbook_actors::{SOURCE_BUDGET, ports::Files};
use onbook_adapters::{Disk, decode_text};
use onbook_protocol::{ErrorCode, Hash, Limits, Plugin, Result};
use serde_json::{Map, Value};

use super::{Fuzzer, host::Site};

/// The text of a file beside the plugins, which none of them may read.
const SECRET: &str = "\u{1f512}\u{1f511}\u{1f510}";

/// An input's first byte chooses one.
const PLACES: [&str; 4] = [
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
    let site = site();
    for folder in 0..PLACES.len() {
        site.write(&format!("{folder}/a.md"), DEFINITIONS[0]);
        site.write(&format!("{folder}/skills/s/SKILL.md"), "---\ndescription: d\n---\nDo $0.");
    }
    Fuzzer::new(MANIFESTS, move |input| {
        let Some((choice, manifest)) = input.split_first() else { return false };
        let place = PLACES[usize::from(*choice) % PLACES.len()];
        let plugin = match read(&site, &[(place, manifest)]) {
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
    let site = site();
    let files = ["p/SKILL.md", "p/agents/a.md"];
    site.write("p/kimi.plugin.json", r#"{"name":"p"}"#);
    let library = move |text: &[u8]| read(&site, &files.map(|file| (file, text))).unwrap().library;
    Fuzzer::new(DEFINITIONS, move |input| {
        let found = library(input);
        let text = decode_text(input).unwrap_or_default();
        // A file is taken, or else a diagnostic says why not.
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

        // In quotes, the input is only a value, whether or not the rest needs quotes added.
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
    let site = site();
    site.write("p/gemini-extension.json", r#"{"name":"p"}"#);
    Fuzzer::new(CONTEXTS, move |input| {
        let mut texts = input.splitn(CONTEXT_FILES.len(), |byte| *byte == b'\x0c');
        let files = CONTEXT_FILES.map(|file| (file, texts.next().unwrap_or_default()));
        let library = read(&site, &files).unwrap().library;
        let text = decode_text(files[0].1).ok();
        let (Some(told), Some(text)) = (library.instructions.as_deref(), text.as_deref()) else {
            let is_import = |word: &str| word.trim().is_empty() || word.starts_with('@');
            let can_be_blank = |text: String| text.split([' ', '\t', '\n']).all(is_import);
            assert!(text.is_some_and(can_be_blank) || !library.diagnostics.is_empty());
            return false;
        };
        assert!(told.len() <= SOURCE_BUDGET);
        assert!(text.contains('@') || told == text.trim());
        // All that is no import stays, in its order.
        let words = text.split([' ', '\t', '\n']).filter(|word| !word.starts_with('@'));
        let mut rest = told;
        for word in words {
            rest = rest.split_once(word.trim()).expect("a word is lost").1;
        }
        if !text.contains('`') {
            let code = format!("```\n{text}\n```");
            let library = read(&site, &[(files[0].0, code.as_bytes())]).unwrap().library;
            assert_eq!(library.instructions.as_deref(), Some(&*code));
        }
        true
    })
}

fn site() -> Site {
    let site = Site::new();
    site.write("secret.md", format!("---\ndescription: {SECRET}\n---\n{SECRET}"));
    site
}

/// Reads the plugin that holds these files, and checks what must hold of any.
fn read(site: &Site, files: &[(&str, &[u8])]) -> Result<Plugin> {
    let folder = site.root.join(files[0].0.split('/').next().unwrap());
    let read = || -> Result<Plugin> {
        let plugin = site.wait(Disk::new(None, Limits::default()).read_plugin(&folder, None))?;
        Ok(Plugin { content: Hash::default(), ..plugin.unwrap() })
    };
    for (file, bytes) in files {
        site.write(file, decode_text(bytes).map_or(bytes.to_vec(), |text| as_windows_saves(&text)));
    }
    let from_windows = read();
    for (file, bytes) in files {
        site.write(file, bytes);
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
