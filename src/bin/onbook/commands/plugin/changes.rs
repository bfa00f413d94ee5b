//! `onbook plugin plan` and `onbook plugin apply`.

use std::path::PathBuf;

use anstyle::{AnsiColor, Style};
use onbook::{ChangeList, ChangePreview, Diagnostic, InstallSource, Plugins, Tenant};

use super::report::print_diagnostics;
use crate::{
    builder_ext::BuilderExt,
    error::{CliError, CliResult},
    output::Output,
};

/// Each may be repeated. They take effect in the order in which they are listed here.
#[derive(clap::Args)]
pub struct ChangeOptions {
    /// Uninstall a plugin
    #[arg(long, value_name = "ID")]
    remove: Vec<String>,
    /// Install a folder, a zip file or a git URL
    #[arg(long, value_name = "SOURCE")]
    install: Vec<PathBuf>,
    /// Install a marketplace's plugin by its name
    #[arg(long, num_args = 2, value_names = ["SOURCE", "NAME"])]
    install_from: Vec<String>,
    /// Install a plugin again from its source
    #[arg(long, value_name = "ID")]
    update: Vec<String>,
    /// Set one of a plugin's settings
    #[arg(long, value_name = "ID.KEY=VALUE")]
    set: Vec<String>,
    /// Give one of a plugin's settings its default
    #[arg(long, value_name = "ID.KEY")]
    unset: Vec<String>,
    /// Give sessions a disabled plugin again
    #[arg(long, value_name = "ID")]
    enable: Vec<String>,
    /// Take a plugin from sessions, and keep it installed
    #[arg(long, value_name = "ID")]
    disable: Vec<String>,
    /// Read the tenant's files and each plugin's source folder again
    #[arg(long)]
    reload: bool,
    /// Change nothing unless this generation is in force
    #[arg(long, value_name = "GENERATION")]
    if_generation: Option<u64>,
    /// Change nothing unless the result has this digest, which a plan gives
    #[arg(long, value_name = "DIGEST")]
    if_digest: Option<String>,
}

impl ChangeOptions {
    pub fn into_list(self, plugins: &Plugins) -> CliResult<ChangeList> {
        let named = [
            &self.remove,
            &self.install_from,
            &self.update,
            &self.set,
            &self.unset,
            &self.enable,
            &self.disable,
        ];
        if named.iter().all(|it| it.is_empty()) && self.install.is_empty() && !self.reload {
            return Err(CliError::Usage(
                "name a change, such as --install SOURCE or --remove ID".into(),
            ));
        }
        let mut list = self.remove.iter().fold(plugins.change(), ChangeList::remove);
        list = self.install.iter().fold(list, ChangeList::install);
        for [source, name] in self.install_from.as_chunks().0 {
            list = list.install(InstallSource::marketplace(source, name));
        }
        list = self.update.iter().fold(list, ChangeList::update);
        let malformed = |form: &str| CliError::Usage(format!("write it as {form}"));
        for line in &self.set {
            let parts =
                line.split_once('=').and_then(|(key, value)| Some((key.split_once('.')?, value)));
            let ((id, name), value) = parts.ok_or_else(|| malformed("--set ID.KEY=VALUE"))?;
            list = list.configure(id, [(name, Some(value))]);
        }
        for key in &self.unset {
            let (id, name) = key.split_once('.').ok_or_else(|| malformed("--unset ID.KEY"))?;
            list = list.configure(id, [(name, None)]);
        }
        list = self.enable.iter().fold(list, ChangeList::enable);
        list = self.disable.iter().fold(list, ChangeList::disable);
        Ok(if self.reload { list.reload() } else { list }
            .set_if_some(self.if_generation, ChangeList::if_generation)
            .set_if_some(self.if_digest, ChangeList::if_digest))
    }
}

pub async fn plan(tenant: &Tenant, list: ChangeList, output: Output) -> CliResult {
    let mut preview = ChangePreview::clone(&*list.plan().await?);
    if !onbook::internal::is_in_cluster(tenant) {
        let message = "the live sessions of other processes, such as a server's, are not counted, since this \
            store cannot ask them; to count those, ask that server for the plan";
        preview.diagnostics.push(Diagnostic::warning("sessions-not-counted", "", message));
    }
    if output.json {
        return output.result(&preview, Vec::new);
    }
    for line in preview.to_string().lines() {
        output.styled_line(style(line), line)?;
    }
    if !preview.changes.is_empty() {
        let ChangePreview { generation, digest, .. } = &preview;
        output.text(&format!(
            "\nTo commit exactly this, add: --if-generation {generation} --if-digest {digest}\n"
        ))?;
    }
    print_diagnostics(&preview.diagnostics, output);
    Ok(())
}

fn style(line: &str) -> Style {
    match line.get(..3) {
        Some("  +") => AnsiColor::Green.on_default(),
        Some("  -") => AnsiColor::Red.on_default(),
        Some("  ~") => AnsiColor::Yellow.on_default(),
        Some("  @") => AnsiColor::Cyan.on_default(),
        _ if line.starts_with(' ') => Style::new(),
        _ => Style::new().bold(),
    }
}
