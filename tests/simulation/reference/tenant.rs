//! Every generation of a tenant's catalog.

use std::collections::BTreeMap;

use onbook_protocol::{CatalogState, Generation, Library};

use super::decoder::Decoder;
use crate::{
    checks::observed::TenantObservations,
    markers::{Markers, markers},
};

pub struct TenantModel {
    /// By generation.
    pub catalogs: Vec<CatalogModel>,
    pub decoder: Decoder,
    pub observed: TenantObservations,
}

#[derive(Debug, Default)]
pub struct CatalogModel {
    pub plugins: BTreeMap<String, PluginModel>,
    /// The instructions and skills that a system prompt has from this catalog.
    pub markers: Markers,
    pub system_md: Option<u32>,
}

#[derive(Debug)]
pub struct PluginModel {
    pub version: u32,
    pub is_enabled: bool,
    /// These two are `false` for what is switched off or not allowed.
    pub runs_hooks: bool,
    pub runs_server: bool,
}

impl TenantModel {
    pub fn new() -> Self {
        Self {
            catalogs: vec![CatalogModel::default()],
            decoder: Decoder::default(),
            observed: TenantObservations::default(),
        }
    }

    pub fn newest(&self) -> Generation {
        self.catalogs.len() as Generation - 1
    }

    /// The catalogs from generation `oldest` to the newest.
    pub fn catalogs_since(&self, oldest: Generation) -> &[CatalogModel] {
        &self.catalogs[oldest as usize..]
    }

    /// The first generation from `oldest` on whose instructions and skills are exactly `seen`.
    pub fn generation_of(&self, seen: &Markers, oldest: Generation) -> Option<Generation> {
        // A process that cannot load the catalog starts sessions with the tenant's files alone.
        if oldest == 0 && seen.keys().all(|name| name.starts_with("tenant")) {
            return Some(0);
        }
        (oldest..=self.newest()).find(|at| self.catalogs[*at as usize].markers == *seen)
    }
}

impl CatalogModel {
    pub fn new(state: &CatalogState, allows_commands: bool) -> Self {
        let mut markers = library_markers(&state.tenant);
        let system_md = markers.remove("system");
        let mut plugins = BTreeMap::new();
        for plugin in &state.plugins {
            let has_server = plugin.servers.iter().any(|server| {
                plugin.toggles.get(&server.name).is_none_or(|is_switched_on| *is_switched_on)
            });
            let model = PluginModel {
                version: plugin.version.as_ref().and_then(|it| it.parse().ok()).unwrap_or(0),
                is_enabled: plugin.enabled,
                runs_hooks: plugin.enabled && allows_commands && !plugin.hooks.is_empty(),
                runs_server: plugin.enabled && has_server,
            };
            plugins.insert(plugin.id.to_string(), model);
            if plugin.enabled {
                markers.extend(library_markers(&plugin.library));
            }
        }
        Self { plugins, markers, system_md }
    }

    /// The version of each plugin whose hooks run.
    pub fn hooks(&self) -> Markers {
        self.versions(|plugin| plugin.runs_hooks)
    }

    /// The version of each plugin whose MCP server runs.
    pub fn servers(&self) -> Markers {
        self.versions(|plugin| plugin.runs_server)
    }

    fn versions(&self, is_wanted: impl Fn(&PluginModel) -> bool) -> Markers {
        let wanted = self.plugins.iter().filter(|(_, plugin)| is_wanted(plugin));
        wanted.map(|(id, plugin)| (id.clone(), plugin.version)).collect()
    }
}

fn library_markers(library: &Library) -> Markers {
    let skills = library.skills.iter().map(|skill| skill.description.as_str());
    skills.chain(library.instructions.as_deref()).flat_map(markers).collect()
}
