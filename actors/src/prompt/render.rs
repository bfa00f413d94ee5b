//! Fills a profile's template. This is the only place where a system prompt is made.

use std::{path::Path, sync::Arc};

use onbook_protocol::{
    Binding, Error, ErrorCode, Moment, PluginId, Result, Segment, SegmentSource, SystemPrompt,
    Text, ToolFilter, ToolSet,
};

use super::{
    catalog::{Catalog, SkillsListing},
    profiles::{CompiledProfile, ProfileOwner},
    escape::one_line,
    project::Project,
    template::{Template, TemplatePiece, Variable},
};

/// Template text shorter than this is copied into each prompt. Longer text is shared.
const SHARED_LITERAL: usize = 256;
/// Templates can repeat variables, and each other, so their size alone does not bound a prompt.
const MAX_VARIABLES: usize = 1024;

/// What a render needs beside the profile.
pub struct RenderInputs<'a> {
    pub catalog: &'a Catalog,
    pub project: &'a Project,
    /// The time that the prompt shows.
    pub anchor: Moment,
    /// For a subagent, its parent's tools.
    pub parent_tools: Option<&'a ToolSet>,
}

/// A binding that is not stored, with the blocks that a reminder needs to describe it.
#[derive(Debug, PartialEq)]
pub struct Rendered {
    pub binding: Binding,
    pub plugin_blocks: Arc<[(PluginId, String)]>,
}

/// The binding of an agent that knows `profile` as `name`, with the tools that pass `filter`.
pub fn render(name: &Text, profile: &CompiledProfile, filter: &ToolFilter, inputs: &RenderInputs<'_>) -> Result<Binding> {
    let RenderInputs { catalog, project, .. } = *inputs;
    let skills = catalog.skills_listing(project);
    let mut renderer = Renderer {
        inputs,
        skills: &skills,
        segments: Vec::with_capacity(8),
        small: String::with_capacity(SHARED_LITERAL),
        small_source: SegmentSource::Builtin,
        variables: 0,
        has_plugin_text: profile.has_plugin_text(),
    };
    renderer.segments.extend(catalog.instructions.clone());
    renderer.fill(&profile.templates).ok_or_else(|| {
        let name = Error::quote(name);
        let message = format!("profile {name} uses variables more than {MAX_VARIABLES} times");
        Error::new(ErrorCode::LimitExceeded, message)
    })?;
    renderer.flush();
    let prompt = SystemPrompt(renderer.segments);

    // A template may leave out the plugins or the skills.
    let has_plugins = prompt.from_source(SegmentSource::Plugins).is_some();
    let has_skills = prompt.from_source(SegmentSource::Skills).is_some();
    let skills = if has_skills { skills.list } else { Text::default() };
    let tools = catalog.tools(filter, inputs.parent_tools, project);
    Ok(Binding {
        profile: name.clone(),
        prompt,
        sections: catalog.fingerprints(has_plugins, &skills, &tools),
        tools,
        filter: filter.clone(),
        opening: catalog.opening.clone().filter(|_| profile.has_plugin_text()),
        project_profile: (profile.owner == ProfileOwner::Project).then(|| profile.profile.clone()),
        model: profile.profile.model.clone(),
        anchor: inputs.anchor,
        catalog: catalog.version,
    })
}

struct Renderer<'a> {
    inputs: &'a RenderInputs<'a>,
    skills: &'a SkillsListing,
    segments: Vec<Segment>,
    /// Short pieces that will make one segment together.
    small: String,
    small_source: SegmentSource,
    variables: usize,
    has_plugin_text: bool,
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
                TemplatePiece::Literal(text) if text.len() < SHARED_LITERAL => {
                    self.small.push_str(text)
                }
                TemplatePiece::Literal(text) => self.share(source, text),
                TemplatePiece::Variable(variable) => self.insert(*variable, bases)?,
            }
        }
        Some(())
    }

    fn insert(&mut self, variable: Variable, bases: &[Arc<Template>]) -> Option<()> {
        let RenderInputs { catalog, project, anchor, .. } = *self.inputs;
        self.variables = Some(self.variables + 1).filter(|count| *count <= MAX_VARIABLES)?;
        match variable {
            Variable::BasePrompt => self.fill(bases)?,
            Variable::PluginSections if !self.has_plugin_text => {}
            Variable::PluginSections => {
                self.share(SegmentSource::Plugins, &catalog.plugin_sections)
            }
            Variable::SkillsSection => self.share(SegmentSource::Skills, &self.skills.section),
            Variable::Skills => self.share(SegmentSource::Skills, &self.skills.list),
            Variable::AgentsMd => {
                if let Some(section) = &project.library.instructions {
                    self.share(SegmentSource::AgentsMd, section);
                }
            }
            Variable::Cwd => self.small.push_str(&path_line(&project.cwd)),
            Variable::Os => self.small.push_str(&catalog.runtime.os),
            Variable::Shell => self.small.push_str(&catalog.runtime.shell),
            Variable::Now => self.small.push_str(&anchor.to_string()),
            Variable::Today => self.small.push_str(&anchor.date()),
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

/// A path exactly as it is, unless it has characters with which it could pass for something else.
fn path_line(path: &Path) -> std::borrow::Cow<'_, str> {
    let text = path.to_string_lossy();
    if text.contains(|c: char| c.is_control() || c == '<') { one_line(&text).into() } else { text }
}
