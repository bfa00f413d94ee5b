//! Turns `/name arguments` into the prompt that it stands for.

use onbook_protocol::{
    AgentId, Body, LoadedText, Part, Plugin, PluginCommand, Result, Skill, TextSource,
};

use crate::{
    mailbox::SessionLink,
    ports::SkillLocation,
    prompt::{Catalog, Project},
};

enum Invocable<'a> {
    Command(&'a Plugin, &'a PluginCommand),
    Skill(SkillLocation<'a>, &'a Skill),
}

/// Adds a command's text after the line that invokes it. Any other message stays as it is.
pub async fn expand(link: &SessionLink, body: Body) -> Result<(Body, Option<LoadedText>)> {
    let Body::User(parts) = &body else { return Ok((body, None)) };
    let Some(line) = parts.first().and_then(|first| first.as_str().strip_prefix('/')) else {
        return Ok((body, None));
    };
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    link.plugins.sync().await?;
    let project = link.project().await?;
    let caller = link.read(|view| Ok(view.caller(AgentId::MAIN))).await?;
    let snapshot = link.tenant.snapshot();
    let files = &link.tenant.runtime.files;
    let (reading, loaded) = match find(&snapshot.catalog, &project, name) {
        Some(Invocable::Command(plugin, command)) => {
            let source =
                TextSource::Command { plugin: plugin.id.clone(), name: command.name.clone() };
            let loaded = LoadedText { source, version: plugin.revision() };
            (files.read_command(&caller, plugin, command, arguments.trim()), loaded)
        }
        Some(Invocable::Skill(location, skill)) => {
            (files.read_skill(&caller, location, skill, arguments.trim()), location.loaded(skill))
        }
        None => return Ok((body, None)),
    };
    let text = link.tenant.file_io(reading).await?;
    if text.trim().is_empty() {
        return Ok((body, None));
    }
    let parts = parts.iter().cloned().chain([Part::Text(text.into())]);
    Ok((Body::User(parts.collect()), Some(loaded)))
}

pub async fn exists(link: &SessionLink, name: &str) -> Result<bool> {
    link.plugins.sync().await?;
    let project = link.project().await?;
    Ok(find(&link.tenant.snapshot().catalog, &project, name).is_some())
}

/// Users are offered `PLUGIN:NAME`, so nothing may shadow that. Nor may a plugin's short name shadow
/// a skill of the project or the tenant.
fn find<'a>(catalog: &'a Catalog, project: &'a Project, name: &str) -> Option<Invocable<'a>> {
    let rank = |location: SkillLocation<'_>, own: &str| match location.strip_plugin_prefix(name) {
        Some(rest) if rest == own => Some(0),
        _ => (name == own).then_some(if location.plugin().is_none() { 1 } else { 2 }),
    };
    let commands =
        catalog.enabled().flat_map(|plugin| plugin.commands.iter().map(move |it| (plugin, it)));
    let commands = commands.filter_map(|(plugin, it)| {
        Some((rank(SkillLocation::Plugin(plugin), &it.name)?, Invocable::Command(plugin, it)))
    });
    let skills = catalog.skills(project).filter(|(_, skill)| !skill.model_only);
    let skills = skills.filter_map(|(location, it)| {
        Some((rank(location, &it.name)?, Invocable::Skill(location, it)))
    });
    commands.chain(skills).min_by_key(|(rank, _)| *rank).map(|(_, found)| found)
}
