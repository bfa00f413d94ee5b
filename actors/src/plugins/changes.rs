//! Lists the plugins and tenant files that differ between two catalogs.

use std::collections::{BTreeMap, BTreeSet};

use onbook_protocol::{CatalogItem, CatalogState, ItemChange, ItemDifference, Library, Plugin};

use super::tenant_files;

pub fn between(before: &CatalogState, after: &CatalogState) -> Vec<ItemChange> {
    let (old, new) = (plugins_by_id(before), plugins_by_id(after));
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
        _ if old == new => return None,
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
    ))
}

fn of_files(before: &Library, after: &Library) -> Vec<ItemChange> {
    let (mut old, mut new) = (tenant_files::versions(before), tenant_files::versions(after));
    // Only the hash of the whole folder shows a change to the files beside a skill.
    if before.skills == after.skills {
        old.extend(before.files.map(|hash| ("skills".to_owned(), hash)));
        new.extend(after.files.map(|hash| ("skills".to_owned(), hash)));
    }
    let files: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let change = |file: &String| {
        let (old, new) = (old.get(file), new.get(file));
        let version = |hash| format!("{hash:.8}");
        let (from, to) = (old.map(version), new.map(version));
        let difference = difference(old, new);
        (old != new).then(|| {
            ItemChange::new(CatalogItem::File, file.clone(), difference, from, to, None, None)
        })
    };
    files.into_iter().filter_map(change).collect()
}

fn difference<T>(old: Option<T>, new: Option<T>) -> ItemDifference {
    match (old, new) {
        (None, _) => ItemDifference::Added,
        (_, None) => ItemDifference::Removed,
        _ => ItemDifference::Changed,
    }
}
