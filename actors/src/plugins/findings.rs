//! What a report or a plan says of a catalog as a whole, beside the findings about each plugin's files.

use std::collections::{BTreeMap, BTreeSet};

use onbook_protocol::{Diagnostic, Hash, Mutation, Plugin, PluginId, PluginSetting};

use crate::{
    prompt::{Catalog, conflicts},
    tenant::TenantSnapshot,
};

pub fn after_change(
    mutation: &Mutation,
    before: &Catalog,
    after: &TenantSnapshot,
) -> Vec<Diagnostic> {
    let mut found = new_conflicts(mutation, before, &after.catalog);
    found.extend(missing_settings(new_versions(before, &after.catalog), after));
    found
}

/// The required settings of these plugins that have no value, and no secret in the tenant's configuration.
pub fn missing_settings<'a>(
    plugins: impl Iterator<Item = &'a Plugin>,
    tenant: &TenantSnapshot,
) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for plugin in plugins {
        let secrets = tenant.access().secrets.get(plugin.id.as_str());
        let is_missing = |setting: &&PluginSetting| {
            let is_given = secrets.is_some_and(|it| it.contains_key(&setting.name));
            setting.required && setting.value_or_default().is_none() && !is_given
        };
        for PluginSetting { name, secret, .. } in plugin.settings.iter().filter(is_missing) {
            let advice =
                if *secret { "the host must give it in plugin_secrets" } else { "configure it" };
            let message = format!("plugin {} needs its setting {name:?}; {advice}", plugin.id);
            found.push(Diagnostic::warning("setting-missing", "", message));
        }
    }
    found
}

/// The hooks and servers that `after` would run and `before` does not. All those of a new version are new.
pub fn newly_run(before: &Catalog, after: &Catalog) -> Vec<Diagnostic> {
    let known =
        BTreeSet::from_iter(running(before).into_iter().map(|(hash, it)| (hash, it.message)));
    let all = running(after).into_iter();
    all.filter(|(hash, it)| !known.contains(&(*hash, it.message.clone())))
        .map(|(_, it)| it)
        .collect()
}

/// Describes each hook and server that is in use, with its plugin's revision.
fn running(catalog: &Catalog) -> Vec<(Hash, Diagnostic)> {
    let mut plugins = BTreeMap::new();
    for (plugin, hook) in catalog.hooks() {
        parts_in_use(&mut plugins, plugin).hooks.push(hook.clone());
    }
    for (plugin, server) in catalog.servers() {
        parts_in_use(&mut plugins, plugin).servers.push(server.clone());
    }
    let mut all = Vec::new();
    for plugin in plugins.into_values() {
        for mut found in plugin.would_run() {
            found.message = format!("plugin {}: {}", plugin.id, found.message);
            all.push((plugin.content, found));
        }
    }
    all
}

/// The copy of `plugin` that collects its parts. It starts with none.
fn parts_in_use<'a>(copies: &'a mut BTreeMap<PluginId, Plugin>, plugin: &Plugin) -> &'a mut Plugin {
    copies.entry(plugin.id.clone()).or_insert_with(|| {
        Plugin::new(plugin.id.clone(), plugin.format, Default::default(), plugin.revision())
    })
}

/// The enabled plugins that were not enabled before, or had other files or settings.
fn new_versions<'a>(before: &Catalog, after: &'a Catalog) -> impl Iterator<Item = &'a Plugin> {
    let known = BTreeSet::from_iter(before.enabled().map(|it| (it.id.clone(), it.revision())));
    after.enabled().filter(move |it| !known.contains(&(it.id.clone(), it.revision())))
}

/// The conflicts to report: all of them after a reload, and otherwise those that are new. Text that
/// does not fit is always reported.
fn new_conflicts(mutation: &Mutation, before: &Catalog, after: &Catalog) -> Vec<Diagnostic> {
    let mut found = conflicts(after);
    if *mutation != Mutation::Reload && !found.is_empty() {
        let known: BTreeSet<_> = conflicts(before).into_iter().map(|it| it.message).collect();
        let is_about_names =
            |it: &Diagnostic| !matches!(&*it.code, "plugin-sections-oversized" | "duplicate-name");
        found.retain(|it| !is_about_names(it) || !known.contains(&it.message));
    }
    found
}
