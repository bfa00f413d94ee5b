//! Prompt and command templates, checked by what the model receives.

use onbook::{ErrorCode, Plugin, SessionOptions};
use onbook_adapters::decode_text;
use serde_json::Value;

use super::{Fuzzer, fixtures::TestTenant};

const VARIABLES: [&str; 10] = [
    "${base_prompt}",
    "${plugin_sections}",
    "${skills_section}",
    "${skills}",
    "${agents_md}",
    "${cwd}",
    "${os}",
    "${shell}",
    "${today}",
    "${now}",
];

/// A word that would change if it were expanded a second time.
const EXPANDABLE: &str = "${os}$ARGUMENTS$0{{args}}${CLAUDE_PROJECT_DIR}";
/// A word that no expansion changes.
const INERT: &str = "\u{1f9f1}\u{1f9f2}\u{1f9f3}";

/// One plugin per set of substitution rules: its name, its manifest, and the template of `/NAME:c`.
const COMMANDS: [(&str, &str, &str); 2] = [
    ("claude", ".claude-plugin/plugin.json", "commands/c.md"),
    ("kimi", "kimi.plugin.json", "SKILL.md"),
];

const SAMPLES: [&str; 3] = [
    "${base_prompt}\n${plugin_sections} ${skills_section}${skills}, ${agents_md} é",
    "In ${cwd} on ${os}: $${shell} ${${today}} ${now ${now} ${unknown}",
    r"$ARGUMENTS $ARGUMENTS[0] $ARGUMENTS[7] $0 $1 \$0 \\$first {{args}} ${CLAUDE_PROJECT_DIR} ${/}",
];

pub fn fuzzer() -> Fuzzer {
    let fixture = TestTenant::new();
    let scratch = &fixture.scratch;
    let plugins = fixture.tenant.plugins();
    scratch.write("AGENTS.md", EXPANDABLE);
    let plugin = Plugin::new("bait").instructions(EXPANDABLE).skill("bait", EXPANDABLE, "Text");
    scratch.block_on(plugins.install_from_memory(plugin)).unwrap();
    for (name, manifest, file) in COMMANDS {
        scratch.write(&format!("{name}/{manifest}"), format!(r#"{{"name":"{name}"}}"#));
        scratch.write(&format!("{name}/{file}"), command(""));
        scratch.block_on(plugins.install(scratch.root.join(name))).unwrap();
    }
    Fuzzer::new(SAMPLES, move |input| {
        let Ok(text) = decode_text(input) else { return false };
        !text.contains(INERT) && fixture.scratch.block_on(check(&fixture, &text))
    })
}

async fn check(fixture: &TestTenant, text: &str) -> bool {
    // The prompt starts with the value of each variable, so the rest can be worked out.
    let values = VARIABLES.join(INERT);
    let rest = format!("{text}.");
    fixture
        .scratch
        .write(".agents/agents/t.md", format!("---\nname: t\n---\n{values}{INERT}{rest}"));
    let options = SessionOptions::new(&fixture.scratch.root).profile("t");
    let session = match fixture.tenant.sessions().create(options).await {
        Ok(session) => session,
        Err(error) => {
            assert_eq!(error.code(), ErrorCode::LimitExceeded, "{error}");
            assert!(text.matches("${").count() > 100);
            return false;
        }
    };
    let (name, _, file) = COMMANDS[text.len() % COMMANDS.len()];
    fixture.scratch.write(&format!("{name}/{file}"), command(text));
    let mut rendered_text = Vec::new();
    for arguments in [INERT, EXPANDABLE] {
        let turn = session.command(format!("/{name}:c {arguments}")).await.unwrap();
        turn.finish().await.unwrap();
        let sent: Value =
            serde_json::from_str(&fixture.model.take().pop().unwrap().openai).unwrap();
        let messages = sent["messages"].as_array().unwrap();
        rendered_text.push(messages.last().unwrap()["content"].as_str().unwrap().to_owned());

        let mut values: Vec<_> = messages[0]["content"].as_str().unwrap().split(INERT).collect();
        let rendered = values.pop().unwrap();
        assert!(values[..5].iter().all(|value| value.contains(EXPANDABLE)), "{values:?}");
        assert_eq!(rendered, reference_fill(&rest, &values));
    }
    // The typed command line already contains the arguments once.
    assert!(rendered_text[0].matches(INERT).count() > 1 || text.contains('$'), "{rendered_text:?}");
    assert_eq!(rendered_text[0].replace(INERT, EXPANDABLE), rendered_text[1]);
    session.delete().await.unwrap();
    true
}

fn command(text: &str) -> String {
    format!("---\nname: c\ndescription: d\narguments: [first]\n---\n{text}")
}

fn reference_fill(mut template: &str, values: &[&str]) -> String {
    let mut filled = String::new();
    while !template.is_empty() {
        let (first, rest) = template.split_at(template.ceil_char_boundary(1));
        let mut variables = VARIABLES.iter().zip(values);
        let found =
            variables.find_map(|(name, value)| Some((*value, template.strip_prefix(name)?)));
        let (text, rest) = found.unwrap_or((first, rest));
        filled += text;
        template = rest;
    }
    filled
}
