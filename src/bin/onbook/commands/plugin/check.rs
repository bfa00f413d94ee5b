//! `onbook plugin check`.

use std::path::Path;

use onbook::{
    Error, ErrorCode, InstallSource, Limits, Mutation, PluginSetting, PluginSummary, Runtime,
    Severity,
};
use serde::Serialize;

use super::report::print_diagnostics;
use crate::{error::CliResult, global::GlobalOptions, output::Output, setup};

#[derive(Serialize)]
struct CheckedPlugin {
    #[serde(flatten)]
    summary: PluginSummary,
    /// What the model is told of it.
    text: String,
}

/// `name` is a plugin's in a marketplace.
pub async fn run(
    global: &GlobalOptions,
    source: &Path,
    name: Option<String>,
    output: Output,
) -> CliResult {
    let limits = setup::limits(global)?;
    let is_folder = source.is_dir() && name.is_none();
    let install = match name {
        Some(name) => InstallSource::marketplace(source, name),
        None => source.into(),
    };
    match install_in_scratch_runtime(install, is_folder, limits.clone()).await {
        Ok(checked) => output.result(&checked, || {
            print_diagnostics(&checked.summary.diagnostics, output);
            describe(&checked)
        }),
        Err(error) => {
            // This has the reason as a diagnostic, for those who read the JSON.
            let refused = onbook::check_plugin(source, limits).await;
            let reason = refused.diagnostics.iter().find(|it| it.severity == Severity::Error);
            // It reads only folders, so it may have failed for another reason.
            let Some(reason) = reason.filter(|it| error.to_string().starts_with(&it.message))
            else {
                return Err(error.into());
            };
            output.result(&refused, Vec::new)?;
            Err(Error::new(ErrorCode::PluginInvalid, reason.to_string()).into())
        }
    }
}

/// Nothing of the plugin runs, since the runtime has no session. A folder is read where it is.
async fn install_in_scratch_runtime(
    source: InstallSource,
    is_folder: bool,
    limits: Limits,
) -> onbook::Result<CheckedPlugin> {
    let unwritable = |cause| {
        Error::new(ErrorCode::FileUnavailable, format!("cannot make a temporary folder: {cause}"))
    };
    let home = (!is_folder).then(tempfile::tempdir).transpose().map_err(unwritable)?;
    let builder = Runtime::builder().limits(limits).store(onbook::Memory::default());
    let runtime =
        home.iter().fold(builder, |builder, home| builder.home(home.path())).start().await?;
    let checked = async {
        let plugins = runtime.tenant("default").open().await?.plugins();
        let report = plugins.change().install(source).apply().await?;
        let (Mutation::Install(id), Some(mut summary)) =
            (report.mutation, plugins.list().await?.plugins.pop())
        else {
            return Err(Error::new(
                ErrorCode::Internal,
                "internal error: the plugin was not installed",
            ));
        };
        summary.diagnostics = report.diagnostics;
        Ok(CheckedPlugin { summary, text: plugins.text(id).await? })
    };
    let checked = checked.await;
    runtime.shutdown().await?;
    checked
}

fn describe(CheckedPlugin { summary, text }: &CheckedPlugin) -> Vec<String> {
    let version = summary.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    let mut lines = vec![format!("{}{version}, in the {} format", summary.id, summary.format)];
    lines.extend(summary.commit.as_ref().map(|commit| format!("Commit: {commit}")));
    if summary.has_instructions {
        lines.push("Instructions: yes".to_owned());
    }
    let setting =
        |it: &PluginSetting| format!("{}{}", it.name, if it.secret { " (secret)" } else { "" });
    let lists = [
        ("Skills", &summary.skills),
        ("Agents", &summary.agents),
        ("Commands", &summary.commands),
        ("MCP servers", &summary.mcp_servers),
        ("Hook events", &summary.hook_events),
        ("Settings", &summary.settings.iter().map(setting).collect()),
    ];
    for (label, names) in lists {
        if !names.is_empty() {
            lines.push(format!("{label}: {}", names.join(", ")));
        }
    }
    if !text.is_empty() {
        lines.push("\nThe model is told:\n".to_owned());
        lines.extend(text.lines().map(|line| format!("  {line}").trim_end().to_owned()));
    }
    lines
}
