//! Templates of prompts and commands, judged by what the model is sent.

use onbook::{ErrorCode, Plugin, SessionOptions};
use onbook_adapters::decode_text;
use serde_json::Value;

use super::{Fuzzer, host::Host};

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

/// One word that any second pass would change.
const BAIT: &str = "${os}$ARGUMENTS$0{{args}}${CLAUDE_PROJECT_DIR}";
/// One word that none would.
const INERT: &str = "\u{1f9f1}\u{1f9f2}\u{1f9f3}";

/// A plugin for each set of rules: its name, its manifest, and the text that `/NAME:c` fills in.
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
    let host = Host::new();
    let site = &host.site;
    let plugins = host.tenant.plugins();
    site.write("AGENTS.md", BAIT);
    let plugin = Plugin::new("bait").instructions(BAIT).skill("bait", BAIT, "Text");
    site.wait(plugins.install_from_memory(plugin)).unwrap();
    for (name, manifest, file) in COMMANDS {
        site.write(&format!("{name}/{manifest}"), format!(r#"{{"name":"{name}"}}"#));
        site.write(&format!("{name}/{file}"), command(""));
        site.wait(plugins.install(site.root.join(name))).unwrap();
    }
    Fuzzer::new(SAMPLES, move |input| {
        let Ok(text) = decode_text(input) else { return false };
        !text.contains(INERT) && host.site.wait(check(&host, &text))
    })
}

async fn check(host: &Host, text: &str) -> bool {
    // The prompt starts with the value of each variable, so the rest can be worked out.
    let values = VARIABLES.join(INERT);
    let rest = format!("{text}.");
    host.site.write(".agents/agents/t.md", format!("---\nname: t\n---\n{values}{INERT}{rest}"));
    let options = SessionOptions::new(&host.site.root).profile("t");
    let session = match host.tenant.sessions().create(options).await {
        Ok(session) => session,
        Err(error) => {
            assert_eq!(error.code(), ErrorCode::LimitExceeded, "{error}");
            assert!(text.matches("${").count() > 100);
            return false;
        }
    };
    let (name, _, file) = COMMANDS[text.len() % COMMANDS.len()];
    host.site.write(&format!("{name}/{file}"), command(text));
    let mut told = Vec::new();
    for arguments in [INERT, BAIT] {
        let turn = session.command(format!("/{name}:c {arguments}")).await.unwrap();
        turn.finish().await.unwrap();
        let sent: Value = serde_json::from_str(&host.model.take().pop().unwrap().openai).unwrap();
        let messages = sent["messages"].as_array().unwrap();
        told.push(messages.last().unwrap()["content"].as_str().unwrap().to_owned());

        let mut values: Vec<_> = messages[0]["content"].as_str().unwrap().split(INERT).collect();
        let rendered = values.pop().unwrap();
        assert!(values[..5].iter().all(|value| value.contains(BAIT)), "{values:?}");
        assert_eq!(rendered, fill_plainly(&rest, &values));
    }
    // The line that was typed has them once.
    assert!(told[0].matches(INERT).count() > 1 || text.contains('$'), "{told:?}");
    assert_eq!(told[0].replace(INERT, BAIT), told[1]);
    session.delete().await.unwrap();
    true
}

fn command(text: &str) -> String {
    format!("---\nname: c\ndescription: d\narguments: [first]\n---\n{text}")
}

fn fill_plainly(mut template: &str, values: &[&str]) -> String {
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
