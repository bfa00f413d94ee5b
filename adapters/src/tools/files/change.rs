//! Loads, changes and saves a file, for `write` and `edit`.
//!
//! The change is stored before it is made, and is made only if the file is still as it was read.

use std::{path::Path, sync::Arc};

use onbook_actors::ports::{ToolContext, ToolOutput};
use onbook_protocol::{Diff, FileChange};

use super::{
    blocking::{run_blocking, run_guarded},
    error::{FileToolResult, explain, too_large},
    path_guard::{AccessMode, AllowedPath},
    text_file::TextFile,
};
use crate::{
    fs::{
        real::{self, MAX_CHANGE_BYTES},
        to_blob,
    },
    workspace::ProtectedPaths,
};

/// A larger diff is of no use to a reader, and would crowd out a client's other updates.
const MAX_DIFF_BYTES: usize = 1 << 20;

/// An edit in progress: the file as it was read, and its new text.
pub struct PendingEdit {
    pub document: TextFile,
    pub exists: bool,
    /// Whether the file holds something that is not text. Its document is then empty.
    pub is_binary: bool,
    pub original: Arc<OriginalFile>,
}

/// A file as it was on disk when the call read it.
pub struct OriginalFile {
    /// As the model gave it.
    pub path: String,
    target: AllowedPath,
    bytes: Option<Vec<u8>>,
    missing_folders: usize,
}

/// What a tool reports about its change.
pub struct ChangeSummary {
    pub text: String,
    pub diff: Option<Diff>,
}

/// Loads the file at `path`, lets `revise` change its text, and saves it.
pub async fn change(
    protected: &Arc<ProtectedPaths>,
    context: &ToolContext,
    path: String,
    revise: impl FnOnce(&mut PendingEdit) -> FileToolResult<ChangeSummary> + Send + 'static,
) -> FileToolResult<ToolOutput> {
    let (mut pending, is_utf8) = run_guarded(protected, context, move |guard, _| {
        let pending = PendingEdit::load(guard.check(&path, AccessMode::Write)?, path)?;
        let is_utf8 = !pending.is_binary && pending.document.is_utf8();
        Ok((pending, is_utf8))
    })
    .await?;
    let original = pending.original.clone();
    let path = &original.path;
    // An editor can be trusted only with UTF-8.
    let seen = if is_utf8 { original.buffer(context).await? } else { None };

    let unsaved = seen.clone();
    let (change, after, summary) = run_blocking(move |_| {
        let original = pending.original.clone();
        let mut before = original.bytes.clone();
        // For a file that does not exist, some editors give an empty buffer.
        if let Some(text) = unsaved.filter(|text| pending.exists || !text.is_empty()) {
            pending.document.rewrite(&text);
            pending.exists = true;
            before = Some(pending.document.encode());
        }
        let summary = revise(&mut pending)?;
        let after = pending.document.encode();
        if after.len().max(before.as_ref().map_or(0, Vec::len)) > MAX_CHANGE_BYTES {
            return Err(too_large(&original.path));
        }
        Ok((original.change(before, after.clone()), after, summary))
    })
    .await?;
    if change.before == change.after && original.bytes.as_ref() == Some(&after) {
        return Ok(format!("{path} already has this content.").into());
    }

    context.record(change).await.map_err(|cause| {
        format!("{path} is unchanged, since the change could not be stored: {cause}")
    })?;
    if !(is_utf8 && original.save_in_editor(context, seen, &after).await?) {
        original.save(after).await?;
    }
    let output = ToolOutput::from(summary.text);
    Ok(match summary.diff {
        Some(diff) => output.diff(diff),
        None => output,
    })
}

impl PendingEdit {
    pub fn load(target: AllowedPath, path: String) -> FileToolResult<Self> {
        if path.ends_with('/') {
            return Err(format!("{path} names a folder. Give the path of a file."));
        }
        let fail = |cause| explain("change", &path, &cause);
        let bytes = real::load(&target.real).map_err(fail)?;
        if bytes.is_some() {
            real::check_writable(&target.real).map_err(fail)?;
        }
        let document = TextFile::decode(bytes.as_deref().unwrap_or_default());
        let missing_folders = real::missing_folders(&target.real);
        Ok(Self {
            exists: bytes.is_some(),
            is_binary: document.is_none(),
            document: document.unwrap_or_else(TextFile::empty),
            original: Arc::new(OriginalFile { path, target, bytes, missing_folders }),
        })
    }

    pub fn diff(&self, old: Option<&[u8]>, new: &[u8]) -> Option<Diff> {
        diff(self.original.target.named.as_ref()?, old, new)
    }
}

impl OriginalFile {
    fn change(&self, before: Option<Vec<u8>>, after: Vec<u8>) -> FileChange {
        let before = before.map(to_blob);
        let after = Some(to_blob(after));
        let path = self.target.real.clone();
        FileChange { path, before, after, own_folders: self.missing_folders }
    }

    async fn buffer(&self, context: &ToolContext) -> FileToolResult<Option<String>> {
        buffer(context, &self.target, &self.path, self.bytes.is_some()).await
    }

    async fn save(self: &Arc<Self>, after: Vec<u8>) -> FileToolResult<()> {
        let this = self.clone();
        run_blocking(move |cancel| {
            let real = &this.target.real;
            let before = this.bytes.as_deref();
            match real::replace(real, before, Some(&after), || !cancel.is_cancelled()) {
                Ok(true) => Ok(()),
                Ok(false) => Err(this.conflict_message()),
                Err(cause) => Err(explain("change", &this.path, &cause)),
            }
        })
        .await
    }

    /// Saves the file through the client's editor. `false` if there is no editor that writes.
    /// `seen` is the text that the editor gave earlier.
    async fn save_in_editor(
        self: &Arc<Self>,
        context: &ToolContext,
        seen: Option<String>,
        after: &[u8],
    ) -> FileToolResult<bool> {
        let Some(editor) = context.editor() else { return Ok(false) };
        let Some(named) = &self.target.named else { return Ok(false) };
        let Ok(text) = str::from_utf8(after) else { return Ok(false) };
        if self.buffer(context).await? != seen || self.on_disk(real::load).await? != self.bytes {
            return Err(self.conflict_message());
        }
        // An editor that hides the byte-order mark puts it back itself.
        let hides_bom = seen.is_some_and(|seen| !seen.starts_with('\u{feff}'))
            && self.bytes.as_ref().is_some_and(|bytes| bytes.starts_with("\u{feff}".as_bytes()));
        let text = if hides_bom { text.trim_start_matches('\u{feff}') } else { text };

        self.on_disk(real::make_folders).await?;
        let written = editor.write(context.caller(), named, text).await;
        let Some(Ok(())) = written else {
            let made = self.missing_folders;
            let cleanup = self.on_disk(move |real| {
                real::remove_folders(real, made);
                Ok(())
            });
            cleanup.await?;
            let written =
                written.transpose().map_err(|cause| editor_error("write", &self.path, &cause));
            return written.map(|_| false);
        };
        // An editor may format what it saves. A revert must not take that for someone's change.
        if let Ok(Some(saved)) = self.on_disk(real::load).await
            && saved != after
            && Some(&saved) != self.bytes.as_ref()
            && let Err(error) = context.record(self.change(Some(after.to_vec()), saved)).await
        {
            tracing::warn!(%error, "a revert will leave alone a file that the editor formatted");
        }
        Ok(true)
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Path) -> std::io::Result<T> + Send + 'static,
    ) -> FileToolResult<T> {
        let this = self.clone();
        run_blocking(move |_| {
            work(&this.target.real).map_err(|cause| explain("change", &this.path, &cause))
        })
        .await
    }

    fn conflict_message(&self) -> String {
        format!("Someone else changed {} just now. Read it and try again.", self.path)
    }
}

/// A file's text as the client's editor has it, if there is one that reads.
pub async fn buffer(
    context: &ToolContext,
    target: &AllowedPath,
    path: &str,
    is_on_disk: bool,
) -> FileToolResult<Option<String>> {
    let Some(editor) = context.editor() else { return Ok(None) };
    let Some(named) = &target.named else { return Ok(None) };
    match editor.read(context.caller(), named).await.transpose() {
        Err(_) if !is_on_disk => Ok(None),
        text => text.map_err(|cause| editor_error("read", path, &cause)),
    }
}

pub fn diff(path: &Path, old: Option<&[u8]>, new: &[u8]) -> Option<Diff> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let size = old.map_or(0, <[u8]>::len) + new.len();
    (size <= MAX_DIFF_BYTES).then(|| Diff::new(path, old.map(text), text(new)))
}

fn editor_error(action: &str, path: &str, cause: &str) -> String {
    format!("The user's editor could not {action} {path}: {cause}. Tell the user if you need it.")
}
