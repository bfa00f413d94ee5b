//! The keys of the configuration file, and the defaults. The keys are read from the error that
//! serde gives for an unknown one.

use super::snapshot::Facts;
use crate::config::Config;

/// A name for a table's entry that is valid for tenants, modes, providers and servers.
const ENTRY_NAME: &str = "name";

pub fn facts() -> Facts {
    let mut facts = Facts::new();
    add_keys(&mut facts, "");
    let defaults = format!("{:#?}", onbook::Runtime::builder());
    let defaults =
        defaults.lines().filter_map(|line| line.trim().strip_suffix(',')?.split_once(": "));
    facts.extend(defaults.map(|(name, value)| format!("{name} defaults to {value}")));
    facts
}

/// Adds the keys that begin with `table`, which is empty or ends in a dot.
fn add_keys(facts: &mut Facts, table: &str) {
    for key in expected_in(table) {
        let key = format!("{table}{key}");
        add_keys(facts, &format!("{key}."));
        add_keys(facts, &format!("{key}.{ENTRY_NAME}."));
        facts.insert(key);
    }
}

/// The keys or enum values that serde expects in `table`.
fn expected_in(table: &str) -> Vec<String> {
    let Err(error) = toml::from_str::<Config>(&format!("{table}unheard_of = 0")) else {
        return Vec::new();
    };
    let expected =
        error.message().split_once("`unheard_of`, expected").map_or("", |(_, rest)| rest);
    expected.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}
