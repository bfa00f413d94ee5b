//! Lists the plugins and tenant files that differ between two catalogs.

use std::collections::{BTreeMap, BTreeSet};

use onbook_protocol::{
    CatalogItem, CatalogState, ItemChange, ItemDifference, Library, Plugin, SettingChange,
};

use super::tenant_files;

pub fn between(before: &CatalogState, after: &CatalogState) -> Vec<ItemChange> {
    let old = plugins_by_id(before);
    let new = plugins_by_id(after);
    let ids: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let plugins =
        ids.into_iter().filter_map(|id| of_plugin(old.get(id).copied(), new.get(id).copied()));
    plugins.chain(of_files(&before.tenant, &after.tenant)).collect()
}

fn plugins_by_id(state: &CatalogState) -> BTreeMap<&str, &Plugin> {
    state.plugins.iter().map(|plugin| (plugin.id.as_str(), plugin)).collect()
}

fn of_plugin(old: Option<&Plugin>, new: Option<&Plugin>) -> Option<ItemChange> {
    let difference = match (old, new) {
        (Some(old), Some(new)) if works_like(old, new) => return None,
        (Some(old), Some(new)) if !old.enabled && new.enabled => ItemDifference::Enabled,
        (Some(old), Some(new)) if old.enabled && !new.enabled => ItemDifference::Disabled,
        _ => difference(old, new),
    };
    let latest = new.or(old)?;
    // A plugin that states no version is known by the hash of its files.
    let version = |it: &Plugin| it.version.clone().unwrap_or_else(|| format!("{:.8}", it.content));
    let source = |it: &Plugin| it.source.to_string_lossy().into_owned();
    Some(ItemChange::new(
        CatalogItem::Plugin,
        latest.id.to_string(),
        difference,
        old.map(version),
        new.map(version),
        Some(source(latest)),
        old.filter(|old| old.source != latest.source).map(source),
        latest.commit.clone(),
        SettingChange::between(
            old.map_or(&[], |it| &it.settings),
            new.map_or(&[], |it| &it.settings),
        ),
    ))
}

/// Whether two differ only in Onbook's own notes about them.
fn works_like(old: &Plugin, new: &Plugin) -> bool {
    let Plugin { enabled_at, last_read, .. } = *old;
    old == new || *old == Plugin { enabled_at, last_read, copy: old.copy.clone(), ..new.clone() }
}

fn of_files(before: &Library, after: &Library) -> Vec<ItemChange> {
    let (mut old, mut new) = (tenant_files::versions(before), tenant_files::versions(after));
    // Only the hash of the whole folder shows a change to the files beside a skill.
    if before.skills == after.skills {
        old.extend(before.files.map(|hash| ("skills".to_owned(), hash)));
        new.extend(after.files.map(|hash| ("skills".to_owned(), hash)));
    }
    let change = |file: &String| {
        let old = old.get(file);
        let new = new.get(file);
        let version = |hash| format!("{hash:.8}");
        let from = old.map(version);
        let to = new.map(version);
        let difference = difference(old, new);
        ItemChange::new(
            CatalogItem::File,
            file.clone(),
            difference,
            from,
            to,
            None,
            None,
            None,
            Vec::new(),
        )
    };
    tenant_files::differing(&old, &new).map(change).collect()
}

fn difference<T>(old: Option<T>, new: Option<T>) -> ItemDifference {
    match (old, new) {
        (None, _) => ItemDifference::Added,
        (_, None) => ItemDifference::Removed,
        _ => ItemDifference::Changed,
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Hash, Profile, Skill};

    use super::*;
    use crate::fixtures::{plugin, skill, with_profiles};

    fn shop(version: &str) -> Plugin {
        Plugin { version: Some(version.to_owned()), ..plugin("shop", version) }
    }

    fn change(old: Option<Plugin>, new: Option<Plugin>) -> Option<ItemChange> {
        let state = |it| CatalogState {
            plugins: [plugin("same", "")].into_iter().chain(it).collect(),
            ..CatalogState::default()
        };
        let mut changes = between(&state(old), &state(new));
        assert!(changes.len() <= 1, "{changes:?}");
        changes.pop()
    }

    #[test]
    fn a_plugin_that_differs_is_named_with_its_versions_and_source() {
        let off = || Plugin { enabled: false, ..shop("1") };
        let cases = [
            (None, Some(shop("1")), ItemDifference::Added, None, Some("1")),
            (Some(shop("1")), None, ItemDifference::Removed, Some("1"), None),
            (Some(shop("1")), Some(shop("2")), ItemDifference::Changed, Some("1"), Some("2")),
            (Some(shop("1")), Some(off()), ItemDifference::Disabled, Some("1"), Some("1")),
            (Some(off()), Some(shop("1")), ItemDifference::Enabled, Some("1"), Some("1")),
        ];
        for (old, new, difference, from, to) in cases {
            let expected = ItemChange::new(
                CatalogItem::Plugin,
                "shop".to_owned(),
                difference,
                from.map(Into::into),
                to.map(Into::into),
                Some("/plugins/shop".to_owned()),
                None,
                None,
                Vec::new(),
            );
            assert_eq!(change(old, new), Some(expected));
        }
    }

    #[test]
    fn a_new_source_is_shown_with_the_old_and_a_hash_stands_in_for_a_version() {
        let moved = Plugin { source: "/elsewhere".into(), ..plugin("shop", "Text.") };
        let hash = moved.content.to_string();
        let change = change(Some(shop("1")), Some(moved)).unwrap();
        assert_eq!(change.to_version.as_deref(), Some(&hash[..8]));
        assert_eq!(change.source.as_deref(), Some("/elsewhere"));
        assert_eq!(change.previous_source.as_deref(), Some("/plugins/shop"));
    }

    #[test]
    fn a_tenant_file_that_differs_is_named_by_its_path() {
        let system = |text: &str| Library { instructions: Some(text.into()), ..Library::default() };
        let clerk = |text| with_profiles([Profile::new("clerk", text)]);
        // The skill's own file, and its whole folder.
        let tidy = |text: &str, folder: &str| Library {
            skills: vec![Skill {
                file: "skills/tidy/SKILL.md".into(),
                content: Some(Hash::of(text.as_bytes())),
                ..skill("tidy", "")
            }],
            files: Some(Hash::of(folder.as_bytes())),
            ..Library::default()
        };
        let cases = [
            (system("a"), system("a"), ""),
            (system("a"), system("b"), "SYSTEM.md changed"),
            (system("a"), clerk("a"), "SYSTEM.md removed, agents/clerk.md added"),
            (clerk("a"), clerk("b"), "agents/clerk.md changed"),
            (tidy("a", "a"), tidy("b", "b"), "skills/tidy/SKILL.md changed"),
            (tidy("a", "a"), tidy("a", "b"), "skills changed"),
        ];
        for (before, after, expected) in cases {
            let changes = of_files(&before, &after);
            let named =
                Vec::from_iter(changes.iter().map(|it| format!("{} {}", it.name, it.change)));
            assert_eq!(named.join(", "), expected);
            assert!(changes.iter().all(|it| it.from_version != it.to_version), "{changes:?}");
        }
    }
}
