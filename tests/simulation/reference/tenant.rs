//! Every catalog that the store has had for a tenant.

use std::collections::BTreeMap;

use onbook::PluginUpdates;
use onbook_actors::ports::{CatalogId, StoredCatalog};
use onbook_protocol::{CatalogState, Generation, Library, Text};

use super::{
    changes::{CatalogContents, InstalledPlugin, LastRead},
    decoder::Decoder,
};
use crate::{
    belief::Belief,
    checks::observed::TenantObservations,
    definitions::{Definition, Source},
    fakes::{START_SKILL, TENANT_SKILL, plugin_id},
    markers::{Markers, markers},
    world::{PLUGINS, RunOptions},
};

/// A position in the store's history. Unlike a generation, it also goes up when the store goes back.
pub type Revision = usize;

pub struct TenantModel {
    /// By revision.
    pub catalogs: Vec<CatalogModel>,
    /// How many generations are kept, with the newest.
    pub keep_generations: usize,
    pub decoder: Decoder,
    pub observed: TenantObservations,
}

#[derive(Clone, Default)]
pub struct CatalogModel {
    pub id: CatalogId,
    /// What the store was given. `None` at revision 0, when it has no catalog.
    pub stored: Option<StoredCatalog>,
    pub texts: Vec<Text>,
    pub state: CatalogState,
    /// Whether the store went back to it.
    pub is_rewound: bool,
    /// For each generation up to its own, the revision that first stored that one.
    pub lineage: Vec<Revision>,
    /// The last of those that a rollback made, and the last that one with `force` did.
    pub last_rollback: Option<Revision>,
    pub last_forced_rollback: Option<Revision>,
    /// The numbers of the calls that can have made it.
    pub made_by: Vec<u32>,
    pub contents: CatalogContents,
    pub last_read: LastRead,
    pub plugins: BTreeMap<String, PluginModel>,
    /// The instructions and skills that a system prompt has from this catalog.
    pub markers: Markers,
    /// The tenant's, and then those of the enabled plugins in install order.
    pub definitions: Vec<Definition>,
    /// The version of the skill that sessions start with.
    pub start_skill: Option<u32>,
}

#[derive(Clone, Debug)]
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
            catalogs: vec![CatalogModel { lineage: vec![0], ..CatalogModel::default() }],
            keep_generations: RunOptions::default().keep_generations.get(),
            decoder: Decoder::default(),
            observed: TenantObservations::default(),
        }
    }

    pub fn newest(&self) -> Revision {
        self.catalogs.len() - 1
    }

    /// The catalogs from revision `oldest` to the newest.
    pub fn catalogs_since(&self, oldest: Revision) -> &[CatalogModel] {
        &self.catalogs[oldest..]
    }

    /// The catalog of a `generation` that is kept while `newest` is in force.
    pub fn kept(&self, newest: &CatalogModel, generation: Generation) -> Option<&CatalogModel> {
        let age = newest.id.generation.checked_sub(generation)?;
        let revision = newest.lineage[generation as usize];
        (age < self.keep_generations as Generation).then(|| &self.catalogs[revision])
    }

    /// The first revision at which the store had this catalog.
    pub fn first_with_id(&self, id: CatalogId) -> Revision {
        self.catalogs
            .iter()
            .position(|it| it.id == id)
            .expect("a process knows only what was stored")
    }

    /// The first revision from `oldest` on whose instructions and skills are exactly those of
    /// `belief`, as far as its templates show them.
    pub fn revision_of(&self, belief: &Belief, oldest: Revision) -> Option<Revision> {
        let Belief { catalog: seen, templates, .. } = belief;
        // A process that cannot load the catalog starts sessions with the tenant's files alone.
        if oldest == 0 && seen.keys().all(|name| name.starts_with("tenant")) {
            return Some(0);
        }
        (oldest..=self.newest())
            .find(|at| templates.show_exactly(&self.catalogs[*at].markers, seen))
    }
}

impl CatalogModel {
    pub fn new(state: CatalogState, allows_commands: bool) -> Self {
        let mut markers = library_markers(&state.tenant);
        let mut definitions = Definition::extract(&mut markers);
        let version_of =
            |source| definitions.iter().find(|it| it.source == source).map(|it| it.version);
        let files = [
            version_of(Source::SystemMd),
            markers.get("tenant-skill").copied(),
            version_of(Source::TenantDefault),
            version_of(Source::TenantSpecialist),
        ];
        let mut contents = CatalogContents { plugins: Vec::new(), files };
        let mut start_skill = None;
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
            let index = (0..PLUGINS).find(|index| plugin_id(*index) == plugin.id.as_str());
            contents.plugins.push(InstalledPlugin {
                index: index.expect("there are no other plugins"),
                version: model.version,
                is_enabled: plugin.enabled,
                is_server_on: plugin.toggles.values().all(|is_switched_on| *is_switched_on),
            });
            plugins.insert(plugin.id.to_string(), model);
            if plugin.enabled {
                let opening = plugin.opening.as_deref().unwrap_or_default();
                start_skill = start_skill.or(self::markers(opening).remove(START_SKILL));
                markers.extend(library_markers(&plugin.library));
                definitions.extend(Definition::extract(&mut markers));
            }
        }
        Self { state, contents, plugins, markers, definitions, start_skill, ..Self::default() }
    }

    /// The last rollback that a session with this `choice` must follow.
    pub fn last_rollback_for(&self, choice: PluginUpdates) -> Option<Revision> {
        if choice == PluginUpdates::Frozen { self.last_forced_rollback } else { self.last_rollback }
    }

    /// Whether a rollback keeps other tenant files in force than those that were last read.
    pub fn has_rolled_back_files(&self) -> bool {
        !self.last_read.files.contains(&self.contents.files)
    }

    pub fn definition(&self, source: Source) -> Option<Definition> {
        self.definitions.iter().copied().find(|definition| definition.source == source)
    }

    pub fn is_enabled(&self, plugin: &str) -> bool {
        self.plugins.get(plugin).is_some_and(|plugin| plugin.is_enabled)
    }

    /// The version of each plugin whose hooks run.
    pub fn hooks(&self) -> Markers {
        self.versions(|plugin| plugin.runs_hooks)
    }

    /// The version of each plugin whose MCP server runs.
    pub fn servers(&self) -> Markers {
        self.versions(|plugin| plugin.runs_server)
    }

    /// The version of the text that loading each skill gives.
    pub fn skills(&self) -> Markers {
        let mut skills = self.versions(|plugin| plugin.is_enabled);
        skills.extend(self.markers.get("tenant-skill").map(|it| (TENANT_SKILL.to_owned(), *it)));
        skills
    }

    fn versions(&self, is_wanted: impl Fn(&PluginModel) -> bool) -> Markers {
        let wanted = self.plugins.iter().filter(|(_, plugin)| is_wanted(plugin));
        wanted.map(|(id, plugin)| (id.clone(), plugin.version)).collect()
    }
}

fn library_markers(library: &Library) -> Markers {
    let skills = library.skills.iter().map(|skill| skill.description.as_str());
    let templates = library.profiles.iter().map(|profile| profile.template.as_str());
    skills.chain(templates).chain(library.instructions.as_deref()).flat_map(markers).collect()
}
