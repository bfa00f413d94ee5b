//! Parses a corpus of public plugins. None of their code is run.

use std::{collections::BTreeMap, env, fs};

use super::*;
use crate::support::program::Program;

/// The keys of a summary, and of an entry in `expected.json`.
const KEYS: [(&str, &str); 8] = [
    ("id", "name"),
    ("format", "format"),
    ("skills", "skills"),
    ("agents", "agents"),
    ("commands", "commands"),
    ("mcpServers", "mcp_servers"),
    ("hookEvents", "hook_events"),
    ("hasInstructions", "always_on_instructions"),
];

#[tokio::test]
#[ignore = "needs a folder of plugins with an expected.json, in ONBOOK_TEST_CORPUS"]
async fn public_plugins_parse_as_they_do_in_their_own_hosts() {
    let corpus = PathBuf::from(env::var_os("ONBOOK_TEST_CORPUS").expect("ONBOOK_TEST_CORPUS"));
    let expected = fs::read(corpus.join("expected.json")).unwrap();
    let expected: BTreeMap<String, Value> = serde_json::from_slice(&expected).unwrap();
    assert!(!expected.is_empty());
    let onbook = Program::new().await;
    for (folder, expected) in &expected {
        let found = onbook.run("--json plugin check").arg(corpus.join(folder)).await.json();
        assert_eq!(
            KEYS.map(|(key, _)| &found[key]),
            KEYS.map(|(_, key)| &expected[key]),
            "{folder}"
        );
    }
}
