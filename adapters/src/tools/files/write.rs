//! The `write` tool.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use onbook_actors::ports::{HookError, ToolContext, ToolOutput};
use onbook_protocol::{Diff, Effect, Preview, ToolKind};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    blocking::run_guarded,
    change::{ChangeSummary, PendingEdit, change, diff},
    error::{FileToolResult, into_output},
    path_guard::AccessMode,
};
use crate::{tools::Tool, workspace::ProtectedPaths};

pub struct WriteTool(pub Arc<ProtectedPaths>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteArgs {
    path: String,
    content: String,
}

#[async_trait]
impl Tool for WriteTool {
    type Args = WriteArgs;

    fn name(&self) -> &str {
        "write"
    }

    fn description(&self) -> &str {
        "Create a file, and any missing folders, or replace all of its text. To change a part, \
         use `edit`."
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    fn preview(&self, args: &WriteArgs, cwd: &Path) -> Preview {
        let path = cwd.join(&args.path);
        let preview = Preview::new(ToolKind::Edit, format!("Write {}", args.path)).at(&path);
        match diff(&path, None, args.content.as_bytes()) {
            Some(diff) => preview.diff(diff),
            None => preview,
        }
    }

    async fn proposal(&self, args: WriteArgs, context: &ToolContext) -> Option<Diff> {
        let WriteArgs { path, content } = args;
        let proposing = run_guarded(&self.0, context, move |guard, _| {
            let mut pending = PendingEdit::load(guard.check(&path, AccessMode::Write)?, path)?;
            let old = || Some("[a file that is not text, or is too large to show]".to_owned());
            let is_binary = pending.is_binary;
            let exists = pending.exists;
            let shown = write(&mut pending, &content)?.diff.filter(|_| !is_binary);
            let path = guard.cwd.join(&pending.original.path);
            Ok(shown.or_else(|| exists.then(|| Diff::new(path, old(), content))))
        });
        proposing.await.ok()?
    }

    async fn call(&self, args: WriteArgs, context: &ToolContext) -> Result<ToolOutput, HookError> {
        let WriteArgs { path, content } = args;
        into_output(change(&self.0, context, path, move |pending| write(pending, &content)).await)
    }
}

fn write(pending: &mut PendingEdit, content: &str) -> FileToolResult<ChangeSummary> {
    let path = &pending.original.path;
    let document = &pending.document;
    if content.contains('\u{fffd}') && document.has_invalid_utf8() {
        return Err(format!(
            "{path} has bytes that are not UTF-8, and writing \u{fffd} would lose them. Use `edit`."
        ));
    }
    let verb = if pending.exists { "Replaced" } else { "Created" };
    let mut text = format!("{verb} {path}.");
    if document.has_unknown_encoding() && !content.is_ascii() {
        text += " It was in an unknown encoding, and is now UTF-8.";
    }
    let old = (pending.exists && !pending.is_binary).then_some(&document.text[..]);
    let diff = pending.diff(old, &document.normalize_line_ends(content));
    pending.document.rewrite(content);
    Ok(ChangeSummary { text, diff })
}
