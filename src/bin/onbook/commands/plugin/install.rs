//! `onbook plugin install`: its progress, and watching an author's folder.

use std::{
    io::{self, IsTerminal, Write},
    path::Path,
    sync::Arc,
    time::Duration,
};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use onbook::{ChangeKind, Error, ErrorCode, Mutation, Plugins, Progress, Report};
use tokio::{sync::Notify, time::timeout};

use super::report::print_report;
use crate::{
    error::{CliError, CliResult},
    input,
    output::Output,
};

/// The debounce time. One save is often several writes, so it is applied once they have paused for
/// this long.
const DEBOUNCE: Duration = Duration::from_millis(150);
/// A change is applied after this long even if the writes never pause.
const MAX_DEBOUNCE: Duration = Duration::from_secs(2);

/// Installs a plugin, showing progress if standard error is a terminal.
pub async fn install(plugins: &Plugins, source: &Path, output: Output) -> CliResult<Report> {
    if output.json || !io::stderr().is_terminal() {
        return Ok(plugins.install(source).await?);
    }
    let show = |line: &str| _ = write!(io::stderr(), "\r{line:<40}\r");
    let report = plugins.install_with_progress(source, |step| show(&describe(step))).await;
    show("");
    Ok(report?)
}

fn describe(step: Progress) -> String {
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    match step {
        Progress::Downloading { bytes } => format!("Downloading: {:.1} MiB", mib(bytes)),
        Progress::Unpacking { files, bytes } => {
            format!("Unpacking: {files} files, {:.1} MiB", mib(bytes))
        }
        Progress::Copying => "Copying".to_owned(),
        _ => "Reading".to_owned(),
    }
}

/// Installs a folder, then reloads it after each change until a signal arrives.
pub async fn watch(plugins: &Plugins, source: &Path, home: &Path, output: Output) -> CliResult {
    let folder = source.canonicalize().ok().filter(|folder| folder.is_dir());
    let folder = folder.ok_or_else(|| CliError::Usage("--watch needs a plugin's folder".into()))?;
    let home = home.canonicalize().unwrap_or_else(|_| home.to_owned());
    tokio::select! {
        biased;
        signal = input::stop_signal() => Ok(signal?),
        ended = reload_on_change(plugins, &folder, &home, output) => ended,
    }
}

async fn reload_on_change(
    plugins: &Plugins,
    folder: &Path,
    home: &Path,
    output: Output,
) -> CliResult {
    let mut watcher = FolderWatcher::watch(folder, home)?;
    let report = install(plugins, folder, output).await?;
    print_report("Installed", &report, output)?;
    let Mutation::Install(id) = &report.mutation else { return Ok(()) };
    output.note(format_args!("Watching {}. Press Ctrl-C to stop.", folder.display()));
    let mut last_reload_failed = false;
    loop {
        watcher.changed().await;
        // Watch afresh, because the folder may have been replaced and the old watch would miss
        // that.
        watcher = FolderWatcher::watch(folder, home)?;
        let outcome = plugins.reload_one(id).await;
        match &outcome {
            Ok(report) if report.kind == ChangeKind::None && !last_reload_failed => {}
            Ok(report) => print_report("Updated", report, output)?,
            Err(error) if error.code() == ErrorCode::PluginNotFound => Err(error.clone())?,
            Err(error) => {
                let message = format!("plugin {id} stays as it was: {error}");
                output.error(&Error::new(error.code(), message).into());
            }
        }
        last_reload_failed = outcome.is_err();
    }
}

/// Watches a plugin's source folder for changes.
struct FolderWatcher {
    signal: Arc<Notify>,
    _watcher: RecommendedWatcher,
}

impl FolderWatcher {
    fn watch(folder: &Path, home: &Path) -> CliResult<Self> {
        let signal = Arc::new(Notify::new());
        let changed = signal.clone();
        let root = folder.to_owned();
        // Ignore `.git`, reads, and Onbook's own writes if the home is inside the folder.
        let inner_home = (home.starts_with(folder) && home != folder).then(|| home.to_owned());
        let is_relevant = move |path: &Path| {
            path.strip_prefix(&root).is_ok_and(|inner| inner.iter().all(|part| part != ".git"))
                && !inner_home.as_ref().is_some_and(|home| path.starts_with(home))
        };
        let is_change = move |event: Event| {
            event.need_rescan()
                || !event.kind.is_access() && event.paths.iter().any(|path| is_relevant(path))
        };
        let handler = move |event: notify::Result<Event>| {
            if event.map_or(true, &is_change) {
                changed.notify_one();
            }
        };
        let config = notify::Config::default().with_follow_symlinks(false);
        let watcher = RecommendedWatcher::new(handler, config).and_then(|mut watcher| {
            // Watching the parent shows when a deleted folder comes back.
            if let Some(parent) = folder.parent() {
                let _ = watcher.watch(parent, RecursiveMode::NonRecursive);
            }
            match watcher.watch(folder, RecursiveMode::Recursive) {
                Err(cause) if folder.exists() => Err(cause),
                _ => Ok(watcher),
            }
        });
        let watcher = watcher.map_err(|cause| {
            let message = format!("cannot watch {}: {cause}", folder.display());
            Error::new(ErrorCode::FileUnavailable, message)
        })?;
        Ok(Self { signal, _watcher: watcher })
    }

    /// Waits for a change, and then for the writes to pause.
    async fn changed(&self) {
        self.signal.notified().await;
        let settled = async { while timeout(DEBOUNCE, self.signal.notified()).await.is_ok() {} };
        let _ = timeout(MAX_DEBOUNCE, settled).await;
    }
}
