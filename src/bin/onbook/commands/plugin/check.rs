//! `onbook plugin check`.

use std::path::Path;

use onbook::{Error, ErrorCode, Severity};

use super::report::print_diagnostics;
use crate::{error::CliResult, global::GlobalOptions, output::Output, setup};

pub async fn run(global: &GlobalOptions, folder: &Path, output: Output) -> CliResult {
    let summary = onbook::check_plugin(folder, setup::limits(global)?).await;
    let error =
        summary.diagnostics.iter().find(|diagnostic| diagnostic.severity == Severity::Error);
    if let Some(error) = error {
        output.result(&summary, Vec::new)?;
        return Err(Error::new(ErrorCode::PluginInvalid, error.to_string()).into());
    }
    output.result(&summary, || {
        print_diagnostics(&summary.diagnostics, output);
        let version =
            summary.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        let mut lines = vec![format!("{}{version}, in the {} format", summary.id, summary.format)];
        if summary.has_instructions {
            lines.push("Instructions: yes".to_owned());
        }
        let lists = [
            ("Skills", &summary.skills),
            ("Agents", &summary.agents),
            ("Commands", &summary.commands),
            ("MCP servers", &summary.mcp_servers),
            ("Hook events", &summary.hook_events),
        ];
        for (label, names) in lists {
            if !names.is_empty() {
                lines.push(format!("{label}: {}", names.join(", ")));
            }
        }
        lines
    })
}
