//! Fills a profile's template. This is the only place where a system prompt is made.

use std::{path::Path, sync::Arc};

use onbook_protocol::{
    Binding, Error, ErrorCode, Moment, PluginId, Result, Segment, SegmentSource, SystemPrompt,
    Text, ToolFilter, ToolSet,
};

use super::{
    catalog::{Catalog, SkillsListing},
    escape::one_line,
    profiles::{CompiledProfile, ProfileOwner},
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
    pub first_rendered_at: Moment,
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
pub fn render(
    name: &Text,
    profile: &CompiledProfile,
    filter: &ToolFilter,
    inputs: &RenderInputs<'_>,
) -> Result<Binding> {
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
        settings: profile.profile.settings.clone(),
        first_rendered_at: inputs.first_rendered_at,
        catalog: catalog.version,
        rollbacks: catalog.state.past.rollbacks,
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
        let RenderInputs { catalog, project, .. } = *self.inputs;
        let template = match project.source.cwd {
            None if bases.is_empty() => &catalog.profiles.template_without_folder,
            _ => template,
        };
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
        let RenderInputs { catalog, project, first_rendered_at, .. } = *self.inputs;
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
            Variable::Cwd => match &project.source.cwd {
                Some(cwd) => self.small.push_str(&path_line(cwd)),
                None => self.small.push_str("none"),
            },
            Variable::Os => self.small.push_str(&catalog.runtime.os),
            Variable::Shell => self.small.push_str(&catalog.runtime.shell),
            Variable::Now => self.small.push_str(&first_rendered_at.to_string()),
            Variable::Today => self.small.push_str(&first_rendered_at.date()),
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

#[cfg(test)]
mod tests {
    use onbook_protocol::{CatalogState, Fingerprints, Library, Plugin, Profile, Section};

    use super::*;
    use crate::fixtures::{TestSession, error_code, id, plugin, skill, with_profiles};

    /// A session with one plugin, whose tenant has `template` as its `SYSTEM.md`.
    fn session_with(template: &str) -> TestSession {
        let mut session = TestSession::new();
        let tenant = Library {
            instructions: Some(template.into()),
            skills: vec![skill("tidy", "Uses ${cwd}.")],
            ..Library::default()
        };
        session.set_catalog(CatalogState {
            plugins: vec![plugin("style", "Be brief.")],
            tenant,
            ..CatalogState::default()
        });
        session
    }

    #[test]
    fn variables_are_filled_in_one_pass() {
        let cases = [
            ("${cwd} ${os} ${shell}", "/project linux bash"),
            ("${today} ${now}", "2026-03-14 2026-03-14T12:00:00+00:00"),
            ("${skills}", "- tidy: Uses ${cwd}."),
            ("[${agents_md}] ${unknown}", "[] ${unknown}"),
        ];
        for (template, expected) in cases {
            let mut session = session_with(template);
            session.set_catalog(CatalogState {
                plugins: Vec::new(),
                ..session.snapshot.catalog.state.clone()
            });
            assert_eq!(session.render("default").unwrap().prompt.to_string(), expected);
        }
    }

    #[test]
    fn a_template_gets_the_plugins_text_once_and_the_skills_only_if_it_names_them() {
        let cases = [
            ("${base_prompt}", true),
            ("${plugin_sections}", false),
            ("${skills_section}", true),
            ("Nothing.", false),
        ];
        for (template, has_skills) in cases {
            let binding = session_with(template).render("default").unwrap();
            let prompt = binding.prompt.to_string();
            assert_eq!(
                (prompt.matches("Be brief.").count(), prompt.contains("- tidy")),
                (1, has_skills)
            );
            let Fingerprints(sections) = &*binding.sections;
            let has = |wanted| sections.iter().any(|(section, _)| *section == wanted);
            assert_eq!(
                (has(Section::Plugin(id("style"))), has(Section::Skills)),
                (true, has_skills)
            );
        }
    }

    #[test]
    fn base_prompt_stands_for_the_next_template_down() {
        let mut session = session_with("system ${base_prompt}");
        session.configure_tenant(|config| {
            config.profiles = vec![
                Profile::new("default", "host ${base_prompt}"),
                Profile::new("clerk", "clerk ${base_prompt}"),
            ]
        });
        let prompt = session.render("clerk").unwrap().prompt.to_string();
        assert!(prompt.starts_with("clerk system host You are an agent"), "{prompt}");
    }

    #[test]
    fn one_render_may_fill_1024_variables() {
        // The default profile uses two: one reaches `SYSTEM.md`, and one appends the plugins.
        for (count, expected) in [(1022, None), (1023, Some(ErrorCode::LimitExceeded))] {
            assert_eq!(
                error_code(session_with(&"${os}".repeat(count)).render("default")),
                expected
            );
        }
    }

    #[test]
    fn a_working_directory_is_shown_exactly_unless_it_could_pass_for_something_else() {
        for (path, expected) in [
            ("/two  spaces", "/two  spaces"),
            ("/a\n# Rules", "/a # Rules"),
            ("/<!-- From:", "/&lt;!-- From:"),
        ] {
            assert_eq!(path_line(Path::new(path)), expected);
        }
    }

    #[test]
    fn the_plugins_text_is_appended_unless_a_template_in_use_has_placed_it() {
        // `SYSTEM.md` and the profile's template; then whether the text comes last.
        let cases = [
            ("System.", "${base_prompt} End.", true),
            ("${plugin_sections}", "End.", true),
            ("${plugin_sections}", "${base_prompt} End.", false),
            ("System.", "${plugin_sections} End.", false),
        ];
        for (system, template, is_appended) in cases {
            let mut session = session_with(system);
            session.set_project(with_profiles([Profile::new("clerk", template)]));
            let prompt = session.render("clerk").unwrap().prompt.to_string();
            assert_eq!(prompt.matches("Be brief.").count(), 1, "{prompt}");
            assert_eq!(prompt.find("Be brief.") > prompt.find("End."), is_appended, "{prompt}");
        }
    }

    #[test]
    fn a_profile_that_opts_out_gets_no_text_of_plugins_wherever_its_template_would_place_it() {
        for template in ["Own.", "${plugin_sections}", "${base_prompt}"] {
            let mut session = TestSession::new();
            session.set_plugins([Plugin {
                opening: Some("Greet.".into()),
                ..plugin("style", "Be brief.")
            }]);
            session
                .set_tenant_files(with_profiles([Profile::new("clerk", template).plugins(false)]));
            let binding = session.render("clerk").unwrap();
            assert!(!binding.prompt.to_string().contains("Be brief."), "{template}");
            assert_eq!(binding.opening, None);
        }
    }

    #[test]
    fn the_hosts_instructions_open_every_prompt_as_they_were_written() {
        let mut session = session_with("System.");
        session.change_rules(|rules| rules.instructions = "Obey ${cwd}.\n".to_owned());
        session.restart(|runtime| runtime.profiles.push(Profile::new("bare", "").plugins(false)));
        session.set_project(with_profiles([Profile::new("clerk", "${base_prompt}${base_prompt}")]));
        for name in ["default", "bare", "clerk"] {
            let prompt = session.render(name).unwrap().prompt.to_string();
            assert!(prompt.starts_with("Obey ${cwd}.\n\n"), "{prompt}");
            assert_eq!(prompt.matches("Obey").count(), 1, "{prompt}");
        }
    }
}
