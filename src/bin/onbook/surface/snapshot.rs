//! Compares facts with a snapshot in `tests/surface/`.

use std::{collections::BTreeSet, env, fs, path::Path};

/// Statements about a public interface, one to a line of its snapshot.
pub type Facts = BTreeSet<String>;

/// Panics unless `facts` match the snapshot. `ONBOOK_UPDATE_SURFACE=1` adds new facts to the
/// snapshot, but never removes one.
pub fn compare(snapshot: &str, facts: &Facts) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/surface").join(snapshot);
    let text = fs::read_to_string(&path).expect("the snapshot can be read");
    let promised: Facts = text.lines().map(str::to_owned).collect();
    let lost = Vec::from_iter(promised.difference(facts));
    assert!(lost.is_empty(), "this breaks what {snapshot} promises: {lost:#?}");

    let added = Vec::from_iter(facts.difference(&promised));
    if env::var_os("ONBOOK_UPDATE_SURFACE").is_some() {
        let text: String = facts.iter().flat_map(|fact| [fact, "\n"]).collect();
        return fs::write(&path, text).expect("the snapshot can be written");
    }
    assert!(added.is_empty(), "to promise these, run with ONBOOK_UPDATE_SURFACE=1: {added:#?}");
}
