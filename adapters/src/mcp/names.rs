//! Converts a server's names into ones that providers accept.

use std::collections::BTreeMap;

const MAX_NAME: usize = 64;
/// The hex digits that tell two names apart.
const HASH_DIGITS: usize = 8;

/// Puts `prefix` before each name, and `_` in place of every character but letters, digits and
/// `allowed`. A name that is too long, or that would collide with another, ends in a hash of the
/// original.
pub fn sanitize<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    prefix: &str,
    allowed: &str,
) -> Vec<String> {
    let plain = |name: &str| {
        name.replace(|c: char| !c.is_ascii_alphanumeric() && !allowed.contains(c), "_")
    };
    let mut counts = BTreeMap::<_, usize>::new();
    for name in names.clone() {
        *counts.entry(plain(name)).or_default() += 1;
    }
    let convert = |given: &str| {
        let own = plain(given);
        let mut name = format!("{prefix}{own}");
        if !(1..=MAX_NAME).contains(&name.len()) || (own != given && counts[&own] > 1) {
            name.truncate(MAX_NAME - HASH_DIGITS - 1);
            name = format!("{name}_{}", &blake3::hash(given.as_bytes()).to_hex()[..HASH_DIGITS]);
        }
        name
    };
    names.map(convert).collect()
}
