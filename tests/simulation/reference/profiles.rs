//! What a profile's name means, and what an agent with that profile gets.

use onbook::Profile;

use super::CatalogModel;
use crate::{
    definitions::{Definition, Layout, QUALIFIED_SPECIALIST, Source},
    markers::Markers,
};

/// Everything that defines profiles for one session.
#[derive(Clone, Copy)]
pub struct ProfileScope<'a> {
    pub host_version: u32,
    pub catalog: &'a CatalogModel,
    /// `None` if the project could not be read.
    pub project_version: Option<u32>,
}

/// The definitions whose templates make up one system prompt, in the order of [`Source`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Templates(pub Vec<Definition>);

impl ProfileScope<'_> {
    /// The definition of the highest rank. `None` if the name means nothing.
    pub fn find(self, name: &str) -> Option<Definition> {
        let in_catalog = |source| self.catalog.definition(source);
        if name == Profile::DEFAULT {
            return in_catalog(Source::TenantDefault).or(Some(self.host_default()));
        }
        if name == QUALIFIED_SPECIALIST {
            return in_catalog(Source::FirstPlugin);
        }
        let is_plugins =
            |it: &Definition| matches!(it.source, Source::FirstPlugin | Source::LastPlugin);
        in_catalog(Source::TenantSpecialist)
            .or(Definition::at(Source::HostSpecialist, self.host_version))
            .or(self.project_version.and_then(|it| Definition::at(Source::ProjectSpecialist, it)))
            .or(self.catalog.definitions.iter().copied().find(is_plugins))
    }

    pub fn templates(self, name: &str) -> Option<Templates> {
        // The host's `default` is the template beneath `SYSTEM.md`, and not one above it.
        let own = Some(self.find(name)?).filter(|it| it.source != Source::HostDefault);
        let beneath = [self.catalog.definition(Source::SystemMd), Some(self.host_default())];
        let mut used = Vec::new();
        for definition in own.into_iter().chain(beneath.into_iter().flatten()) {
            used.push(definition);
            if definition.layout() != Layout::BasePrompt {
                break;
            }
        }
        used.sort_by_key(|definition| definition.source as usize);
        Some(Templates(used))
    }

    /// Whether the profile has one of the host's tools. One that has gone has at most the ceiling.
    pub fn allows(self, name: &str, tool: &str) -> bool {
        let is_listed = |definition: Definition| !definition.withheld_tools().contains(&tool);
        match self.find(name) {
            Some(definition) if is_trusted(definition) => is_listed(definition),
            other => other.is_none_or(is_listed) && self.ceiling_allows(tool),
        }
    }

    fn ceiling_allows(self, tool: &str) -> bool {
        let defaults = [Some(self.host_default()), self.catalog.definition(Source::TenantDefault)];
        defaults.into_iter().flatten().all(|it| !it.withheld_tools().contains(&tool))
    }

    fn host_default(self) -> Definition {
        Definition { source: Source::HostDefault, version: self.host_version }
    }
}

impl Templates {
    pub fn version_of(&self, source: Source) -> Option<u32> {
        self.0.iter().find(|it| it.source == source).map(|it| it.version)
    }

    pub fn are_trusted(&self) -> bool {
        self.0.iter().copied().all(is_trusted)
    }

    /// Whether the prompt has the plugin's instructions or the skill with this marker.
    pub fn show(&self, name: &str) -> bool {
        if name.ends_with("-skill") { self.have_skills() } else { self.have_plugin_text() }
    }

    /// Whether `seen` is exactly what these templates show of `all`.
    pub fn show_exactly(&self, all: &Markers, seen: &Markers) -> bool {
        all.iter().filter(|(name, _)| self.show(name)).eq(seen)
    }

    pub fn leave_something_out(&self) -> bool {
        !self.have_skills()
            || !self.have_plugin_text()
            || self.version_of(Source::SystemMd).is_none()
    }

    fn have_skills(&self) -> bool {
        self.0.iter().all(|it| it.layout() != Layout::Neither)
    }

    fn have_plugin_text(&self) -> bool {
        !self.0.iter().any(|it| is_trusted(*it) && it.opts_out_of_plugins())
    }
}

/// Whether it is the host's or the tenant's.
fn is_trusted(definition: Definition) -> bool {
    use Source::{FirstPlugin, LastPlugin, ProjectDefault, ProjectSpecialist};
    !matches!(definition.source, ProjectDefault | ProjectSpecialist | FirstPlugin | LastPlugin)
}
