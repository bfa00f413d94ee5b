//! The profiles and templates that the host, a tenant, a project and plugins define.
//!
//! All that a definition says follows from its source and its version. Its template starts with a
//! marker of both, so a system prompt shows which definitions it was made from.

use onbook::Profile;

use crate::{
    fakes::HOST_TOOLS,
    markers::{Markers, marker},
};

/// The profile that every owner may define. `p0` always does.
pub const SPECIALIST: &str = "specialist";
/// The name that means `p0`'s definition, whoever else has one.
pub const QUALIFIED_SPECIALIST: &str = "p0:specialist";

/// Every definition allows these.
const OTHER_TOOLS: [&str; 4] = ["skill", "task", "exit_plan", "mcp__*"];

/// The templates that `${base_prompt}` can stand for come first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    HostDefault,
    SystemMd,
    HostSpecialist,
    TenantDefault,
    TenantSpecialist,
    ProjectDefault,
    ProjectSpecialist,
    FirstPlugin,
    LastPlugin,
}

/// In the order of [`Source`].
const MARKER_NAMES: [(Source, &str); 9] = [
    (Source::HostDefault, "host-default"),
    (Source::SystemMd, "system-md"),
    (Source::HostSpecialist, "host-specialist"),
    (Source::TenantDefault, "tenant-default"),
    (Source::TenantSpecialist, "tenant-specialist"),
    (Source::ProjectDefault, "project-default"),
    (Source::ProjectSpecialist, "project-specialist"),
    (Source::FirstPlugin, "p0-specialist"),
    (Source::LastPlugin, "p2-specialist"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Definition {
    pub source: Source,
    pub version: u32,
}

/// Which variables a template has. All but the first have the date and `AGENTS.md`.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    BasePrompt,
    SkillsAndPlugins,
    Skills,
    Neither,
}

impl Definition {
    /// `None` if the source defines nothing in this version.
    pub fn at(source: Source, version: u32) -> Option<Self> {
        let is_permanent =
            matches!(source, Source::HostDefault | Source::SystemMd | Source::FirstPlugin);
        (is_permanent || version % 5 >= 3).then_some(Self { source, version })
    }

    /// Takes the definitions out of `markers`, in the order of [`Source`].
    pub fn extract(markers: &mut Markers) -> Vec<Self> {
        let take = |(source, name)| Some(Self { source, version: markers.remove(name)? });
        MARKER_NAMES.into_iter().filter_map(take).collect()
    }

    pub fn layout(self) -> Layout {
        match self.version % 7 {
            2 => Layout::SkillsAndPlugins,
            3 => Layout::Skills,
            5 => Layout::Neither,
            // The built-in template would take up too much of the context window.
            _ if self.source == Source::HostDefault => Layout::SkillsAndPlugins,
            _ => Layout::BasePrompt,
        }
    }

    /// Whether it says `plugins: false`.
    pub fn opts_out_of_plugins(self) -> bool {
        !matches!(self.source, Source::HostDefault | Source::SystemMd) && self.version % 3 == 2
    }

    /// The host's tools that it does not allow.
    pub fn withheld_tools(self) -> &'static [&'static str] {
        match self.version % 4 {
            1 => &["write"],
            3 => &["read", "unknown"],
            _ => &[],
        }
    }

    pub fn template(self, owner: &'static str) -> String {
        let name = MARKER_NAMES[self.source as usize].1;
        let variables = match self.layout() {
            Layout::BasePrompt => "${base_prompt}",
            Layout::SkillsAndPlugins => {
                "Date: ${today}\n${agents_md}${skills_section}${plugin_sections}"
            }
            Layout::Skills => "Date: ${today}\n${agents_md}${skills_section}",
            Layout::Neither => "Date: ${today}\n${agents_md}",
        };
        format!("{}\n{variables}", marker(owner, name, self.version))
    }

    pub fn profile(self, owner: &'static str) -> Profile {
        let name = match self.source {
            Source::HostDefault | Source::TenantDefault | Source::ProjectDefault => {
                Profile::DEFAULT
            }
            _ => SPECIALIST,
        };
        let profile = Profile::new(name, &self.template(owner));
        let profile = profile.plugins(!self.opts_out_of_plugins());
        // Both kinds of list are used.
        match self.withheld_tools() {
            withheld @ ([] | [_]) => profile.disallowed_tools(withheld.iter().copied()),
            withheld => {
                let names = HOST_TOOLS.into_iter().map(|(name, _)| name);
                profile.tools(names.filter(|name| !withheld.contains(name)).chain(OTHER_TOOLS))
            }
        }
    }
}

/// The profiles that `sources` define, each in its version.
pub fn profiles(owner: &'static str, sources: &[(Source, u32)]) -> Vec<Profile> {
    let defined = sources.iter().filter_map(|(source, version)| Definition::at(*source, *version));
    defined.map(|definition| definition.profile(owner)).collect()
}
