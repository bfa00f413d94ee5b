//! The `glob` tool.

use std::{ops::ControlFlow, path::Path, sync::Arc};

use async_trait::async_trait;
use onbook_actors::ports::{HookError, ToolContext, ToolOutput};
use onbook_protocol::{Effect, Preview, ToolKind};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::{
    blocking::run_guarded,
    error::{FileToolResult, into_output},
    page::ResultPage,
    path_guard::{AccessMode, PathGuard},
    walk::FileWalk,
};
use crate::{tools::Tool, workspace::ProtectedPaths};

const MAX_FILES: usize = 500;

pub struct GlobTool(pub Arc<ProtectedPaths>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GlobArgs {
    pattern: String,
    /// Folder to search
    path: Option<String>,
}

#[async_trait]
impl Tool for GlobTool {
    type Args = GlobArgs;

    fn name(&self) -> &str {
        "glob"
    }

    fn description(&self) -> &str {
        "Find files by a pattern such as `src/**/*.{rs,md}`. One without `/` matches names at any \
         depth. Skips what git ignores."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn preview(&self, args: &GlobArgs, cwd: &Path) -> Preview {
        search_preview("Find", &args.pattern, args.path.as_deref(), cwd)
    }

    async fn call(&self, args: GlobArgs, context: &ToolContext) -> Result<ToolOutput, HookError> {
        let page = ResultPage::new(context.result_bytes(), MAX_FILES);
        into_output(
            run_guarded(&self.0, context, move |guard, cancel| glob(&args, page, guard, cancel))
                .await,
        )
    }
}

pub fn search_preview(verb: &str, pattern: &str, path: Option<&str>, cwd: &Path) -> Preview {
    let Some(path) = path else {
        return Preview::new(ToolKind::Search, format!("{verb} {pattern}"));
    };
    Preview::new(ToolKind::Search, format!("{verb} {pattern} in {path}")).at(cwd.join(path))
}

fn glob(
    args: &GlobArgs,
    mut page: ResultPage,
    guard: &PathGuard,
    cancel: &CancellationToken,
) -> FileToolResult<String> {
    let leads_to_file = |link: &Path| {
        guard.check(&link.to_string_lossy(), AccessMode::Read).is_ok_and(|to| to.real.is_file())
    };
    let walk = FileWalk::new(guard, cancel, args.path.as_deref(), Some(&args.pattern))?;
    let skipped = walk.run(&mut |entry| {
        if (entry.is_link && !leads_to_file(entry.real)) || page.push(&guard.display(entry.real)) {
            return ControlFlow::Continue(());
        }
        page.note("More files match. Narrow the pattern or the path.");
        ControlFlow::Break(())
    })?;
    if page.is_empty() {
        page.note("No files match. To search an ignored folder, give it as the path.");
    }
    if let Some(note) = skipped {
        page.note(&note);
    }
    Ok(page.finish())
}
