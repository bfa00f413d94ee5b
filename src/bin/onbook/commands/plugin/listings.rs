//! The `onbook plugin` commands that print a table.

use std::path::Path;

use onbook::{ExposedSession, MarketplacePlugin, PastChange, PluginSummary, Plugins};
use serde_json::json;

use super::report::print_diagnostics;
use crate::{
    error::CliResult,
    output::{Output, excerpt, table},
};

pub async fn list(plugins: &Plugins, output: Output) -> CliResult {
    let list = plugins.list().await?;
    let row = |plugin: &PluginSummary| {
        let source = plugin.source.clone().unwrap_or_default();
        [
            plugin.id.to_string(),
            plugin.version.clone().unwrap_or_default(),
            if plugin.enabled { "enabled" } else { "disabled" }.to_owned(),
            if plugin.has_instructions { "yes" } else { "no" }.to_owned(),
            plugin.skills.len().to_string(),
            plugin.agents.len().to_string(),
            format!("{:.12}", plugin.commit.as_deref().unwrap_or_default()),
            plugin.listed_as.as_ref().map_or(source.clone(), |name| format!("{source} ({name})")),
        ]
    };
    if !output.json {
        print_diagnostics(&list.conflicts, output);
    }
    output.result(&list, || match &list.plugins[..] {
        [] => {
            vec!["No plugins are installed. Add one with `onbook plugin install DIR`.".to_owned()]
        }
        plugins => {
            let heading = [
                "PLUGIN",
                "VERSION",
                "STATE",
                "INSTRUCTIONS",
                "SKILLS",
                "AGENTS",
                "COMMIT",
                "SOURCE",
            ];
            table(heading, plugins.iter().map(row).collect())
        }
    })
}

pub async fn history(plugins: &Plugins, output: Output) -> CliResult {
    let changes = plugins.history(None, usize::MAX).await?;
    let row = |PastChange { key, at, by, action, plugin, report, .. }: &PastChange| {
        let plugin = plugin.as_ref().map(ToString::to_string).unwrap_or_default();
        let sessions = format!(
            "{} converged, {} exempt, {} late, {} failed in {} ms",
            report.converged,
            report.exempt,
            report.late_count,
            report.failed_count,
            report.elapsed_ms
        );
        let action = report.restored.map_or(action.to_string(), |to| format!("{action} to {to}"));
        let items = Vec::from_iter(report.changes.iter().map(ToString::to_string)).join("; ");
        [key.to_string(), at.to_string(), by.to_string(), action, plugin, sessions, items]
    };
    output.result(&json!({ "changes": changes }), || match &changes[..] {
        [] => vec!["No plugin has been changed yet.".to_owned()],
        changes => {
            let heading = ["GENERATION", "TIME", "BY", "ACTION", "PLUGIN", "SESSIONS", "CHANGES"];
            table(heading, changes.iter().map(row).collect())
        }
    })
}

pub async fn exposure(plugins: &Plugins, generation: u64, output: Output) -> CliResult {
    let sessions = plugins.exposure(generation, None, usize::MAX).await?;
    let row = |ExposedSession { session_id, user, requests, calls, error, .. }: &ExposedSession| {
        let requests = Vec::from_iter(requests.iter().map(|it| it.id.to_string())).join(" ");
        let calls = Vec::from_iter(calls.iter().map(|it| it.tool.as_str())).join(" ");
        let requests = error.clone().unwrap_or(requests);
        [
            session_id.to_string(),
            user.clone().unwrap_or_default(),
            excerpt(&requests),
            excerpt(&calls),
        ]
    };
    output.result(&json!({ "items": sessions, "next": null }), || match &sessions[..] {
        [] => vec![format!("No request was made under generation {generation}.")],
        sessions => {
            table(["SESSION", "USER", "REQUESTS", "TOOL CALLS"], sessions.iter().map(row).collect())
        }
    })
}

pub async fn marketplace(plugins: &Plugins, source: &Path, output: Output) -> CliResult {
    let marketplace = plugins.marketplace(source).await?;
    let row =
        |MarketplacePlugin { name, description, version, problem, .. }: &MarketplacePlugin| {
            let problem = problem.as_ref().map(|why| format!("Cannot be installed: {why}."));
            let about = problem.or(description.clone()).unwrap_or_default();
            [name.clone(), version.clone().unwrap_or_default(), excerpt(&about)]
        };
    output.result(&marketplace, || {
        let advice =
            "\nThis is a marketplace. Install one with `onbook plugin install SOURCE NAME`.";
        let rows = marketplace.plugins.iter().map(row).collect();
        table(["NAME", "VERSION", "DESCRIPTION"], rows).into_iter().chain([advice.to_owned()])
    })
}
