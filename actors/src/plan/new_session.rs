//! How two catalogs differ for a session that has yet to be created.

use std::collections::BTreeMap;

use onbook_protocol::{Binding, Comparison, ItemChange, Moment, Profile, Result, ToolChanges};

use super::outlook::{changes_by_name, tool_changes};
use crate::prompt::{Catalog, ChangedSpan, Project, RenderInputs, line_diff, render};

/// The prompt is that of a session with no folder. The tools are those of one that has a folder, since it
/// has them all.
pub fn compare(
    before: &Catalog,
    after: &Catalog,
    changes: Vec<ItemChange>,
    now: Moment,
) -> Result<Comparison> {
    let mut project = Project::default();
    let (old, new) =
        (default_binding(before, &project, now)?, default_binding(after, &project, now)?);
    let prompt =
        (old.prompt != new.prompt).then(|| ChangedSpan::new(&old.prompt, &new.prompt).diff().text);
    let [old_opening, new_opening] = [before, after]
        .map(|it| it.opening.as_ref().map(|text| format!("{text}\n")).unwrap_or_default());
    let start_skills = (old_opening != new_opening).then(|| line_diff(&old_opening, &new_opening));

    project.source.cwd = Some(".".into());
    let (old, new) =
        (default_binding(before, &project, now)?, default_binding(after, &project, now)?);
    let mut tools = tool_changes(&old.tools, &new.tools);
    tools.add(server_changes(before, after));
    Ok(Comparison::new(changes, prompt, start_skills, tools))
}

/// Names each MCP server by the pattern of its tools.
pub fn server_changes(before: &Catalog, after: &Catalog) -> ToolChanges {
    let servers = |catalog: &Catalog| {
        let mut by_name = BTreeMap::new();
        for (plugin, server) in catalog.servers() {
            by_name
                .entry(server.prefix() + "*")
                .or_insert_with(|| (plugin.revision(), server.clone()));
        }
        by_name
    };
    changes_by_name(&servers(before), &servers(after))
}

fn default_binding(catalog: &Catalog, project: &Project, now: Moment) -> Result<Binding> {
    let profile = catalog.profiles.find(Profile::DEFAULT, project)?;
    let inputs = RenderInputs { catalog, project, first_rendered_at: now, parent_tools: None };
    render(&Profile::DEFAULT.into(), &profile, &profile.filter, &inputs)
}
