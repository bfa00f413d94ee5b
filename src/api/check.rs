use std::path::Path;

use onbook_adapters::Disk;
use onbook_protocol::{Limits, PluginSummary};

/// Reads and checks the plugin in a folder, as an install would. This needs no runtime, and it
/// neither changes nor runs anything.
///
/// The summary's diagnostics also say which commands the plugin would run and which hosts it would
/// contact. If an install would be refused, the only diagnostic is the reason, with
/// [`Severity::Error`](crate::Severity::Error).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let summary = onbook::check_plugin("examples/plugins/house-style", Default::default()).await;
/// assert_eq!(summary.skills, ["commit-message"]);
/// # }
/// ```
pub async fn check_plugin(folder: impl AsRef<Path>, limits: Limits) -> PluginSummary {
    Disk::new(None, limits).check_plugin(folder.as_ref()).await
}
