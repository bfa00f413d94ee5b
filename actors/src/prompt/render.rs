//! Fills a profile's template. This is the only place where a system prompt is made.

use std::{path::Path, sync::Arc};

use onbook_protocol::{
    Binding, Error, ErrorCode, Moment, Result, Segment, SegmentSource, SystemPrompt, Text, ToolSet,
};

use super::{
    catalog::{Catalog, Listing, Pinned, Project},
    sections::{Fingerprints, TASK_KEY, one_line},
    template::{Piece, Template, Variable},
};
use crate::{host::RuntimeDeps, log::TenantStore};

/// Template text shorter than this is copied into each prompt; longer text is shared.
const SHARED_LITERAL: usize = 256;
/// Templates can repeat variables, and each other, so their size alone does not bound a prompt.
const MAX_VARIABLES: usize = 1024;

/// Where and when an agent works.
pub struct Place<'a> {
    pub host: &'a RuntimeDeps,
    pub archive: &'a TenantStore,
    pub project: &'a Project,
    pub cwd: &'a Path,
    pub anchor: Moment,
    /// The tools of the agent whose subagent it is.
    pub parent: Option<&'a ToolSet>,
}

impl<'a> Place<'a> {
    pub fn new(
        host: &'a RuntimeDeps,
        archive: &'a TenantStore,
        project: &'a Project,
        cwd: &'a Path,
        anchor: Moment,
    ) -> Self {
        Self { host, archive, project, cwd, anchor, parent: None }
    }
}

/// The binding of an agent with this profile under this catalog.
pub fn render(pinned: &Pinned, catalog: &Catalog, place: &Place<'_>) -> Result<Binding> {
    let listing = catalog.listing(place.project, place.archive);
    let mut renderer = Renderer {
        catalog,
        place,
        listing: &listing,
        segments: Vec::with_capacity(8),
        small: String::with_capacity(SHARED_LITERAL),
        small_source: SegmentSource::Builtin,
        variables: 0,
    };
    renderer.fill(&pinned.templates).ok_or_else(|| {
        let name = Error::quote(&pinned.profile.name);
        let message = format!("profile {name} uses variables more than {MAX_VARIABLES} times");
        Error::new(ErrorCode::LimitExceeded, message)
    })?;
    renderer.flush();
    let prompt = SystemPrompt(renderer.segments);

    // A template may leave out the plugins or the skills, and then the model is not told them.
    let told = |source, text| if prompt.from_source(source).is_some() { text } else { "" };
    let plugins = told(SegmentSource::Plugins, &catalog.plugin_sections);
    let skills = told(SegmentSource::Skills, &listing.list);
    let whole =
        plugins.len() == catalog.plugin_sections.len() && skills.len() == listing.list.len();
    let tools = catalog.tools(&pinned.filter, place.parent, place.project, place.archive);
    let sections = if whole && tools == catalog.all_tools {
        listing.fingerprints.clone()
    } else {
        place.archive.share(Fingerprints::describe(plugins, skills, &tools))
    };
    Ok(Binding {
        profile: pinned.profile.name.clone(),
        prompt,
        tools,
        sections,
        filter: pinned.filter.clone(),
        opening: catalog.opening.clone(),
        model: pinned.profile.model.clone(),
        anchor: place.anchor,
        catalog: catalog.stamp,
    })
}

/// The system prompt of `kept` with the tools of `newer`.
pub fn retool(kept: &Binding, newer: &Binding) -> Binding {
    let mut sections = Fingerprints::parse(&kept.sections);
    sections.0.remove(TASK_KEY);
    sections.0.extend(Fingerprints::parse(&newer.sections).0.remove_entry(TASK_KEY));
    Binding {
        tools: newer.tools.clone(),
        filter: newer.filter.clone(),
        sections: sections.to_text().into(),
        ..kept.clone()
    }
}

struct Renderer<'a> {
    catalog: &'a Catalog,
    place: &'a Place<'a>,
    listing: &'a Listing,
    segments: Vec<Segment>,
    /// Short pieces that will make one segment together.
    small: String,
    small_source: SegmentSource,
    variables: usize,
}

impl Renderer<'_> {
    /// Renders the last of `templates`. `None` if it uses too many variables.
    fn fill(&mut self, templates: &[Arc<Template>]) -> Option<()> {
        let Some((template, bases)) = templates.split_last() else { return Some(()) };
        let source =
            if bases.is_empty() { SegmentSource::Builtin } else { SegmentSource::Template };
        for piece in &template.0 {
            if self.small_source != source {
                self.flush();
                self.small_source = source;
            }
            match piece {
                Piece::Literal(text) if text.len() < SHARED_LITERAL => self.small.push_str(text),
                Piece::Literal(text) => self.share(source, text),
                Piece::Variable(variable) => self.insert(*variable, bases)?,
            }
        }
        Some(())
    }

    fn insert(&mut self, variable: Variable, bases: &[Arc<Template>]) -> Option<()> {
        let Self { catalog, place, listing, .. } = *self;
        self.variables = Some(self.variables + 1).filter(|count| *count <= MAX_VARIABLES)?;
        match variable {
            Variable::BasePrompt => self.fill(bases)?,
            Variable::PluginSections => {
                self.share(SegmentSource::Plugins, &catalog.plugin_sections)
            }
            Variable::SkillsSection => self.share(SegmentSource::Skills, &listing.section),
            Variable::Skills => self.share(SegmentSource::Skills, &listing.list),
            Variable::AgentsMd => {
                if let Some(section) = &place.project.library.instructions {
                    self.share(SegmentSource::AgentsMd, section);
                }
            }
            Variable::Cwd => self.small.push_str(&path_line(place.cwd)),
            Variable::Os => self.small.push_str(&place.host.os),
            Variable::Shell => self.small.push_str(&place.host.shell),
            Variable::Now => self.small.push_str(&place.anchor.to_string()),
            Variable::Today => self.small.push_str(&place.anchor.date()),
        }
        Some(())
    }

    fn share(&mut self, source: SegmentSource, text: &Text) {
        if !text.is_empty() {
            self.flush();
            self.segments.push(Segment(source, text.clone()));
        }
    }

    fn flush(&mut self) {
        if !self.small.is_empty() {
            self.segments.push(Segment(self.small_source, self.small.as_str().into()));
            self.small.clear();
        }
    }
}

/// A path exactly as it is, unless it could pass for more than a path.
fn path_line(path: &Path) -> std::borrow::Cow<'_, str> {
    let text = path.to_string_lossy();
    if text.contains(|c: char| c.is_control() || c == '<') { one_line(&text).into() } else { text }
}
