//! The `edit` tool.

use std::{io::ErrorKind, iter::repeat_n, ops::Range, path::Path, sync::Arc};

use async_trait::async_trait;
use memchr::memmem;
use onbook_actors::ports::{HookError, ToolContext, ToolOutput};
use onbook_protocol::{Effect, Preview, ToolKind};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    change::{ChangeSummary, PendingEdit, change, diff},
    error::{FileToolResult, explain, into_output, too_large},
    text_file::TextFile,
};
use crate::{fs::real::MAX_CHANGE_BYTES, tools::Tool, workspace::ProtectedPaths};

const MAX_LINES_NAMED: usize = 10;
const MAX_QUOTE_BYTES: usize = 4000;

pub struct EditTool(pub Arc<ProtectedPaths>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditArgs {
    path: String,
    old: String,
    new: String,
    replace_all: Option<bool>,
}

#[async_trait]
impl Tool for EditTool {
    type Args = EditArgs;

    fn name(&self) -> &str {
        "edit"
    }

    fn description(&self) -> &str {
        "Replace `old` with `new` in a file. `old` must match exactly, whitespace included, and \
         only once unless `replace_all` is set. Leave out the line numbers that `read` adds."
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    fn preview(&self, args: &EditArgs, cwd: &Path) -> Preview {
        let path = cwd.join(&args.path);
        let scope = if args.replace_all == Some(true) { " (every match)" } else { "" };
        let preview = Preview::new(ToolKind::Edit, format!("Edit {}{scope}", args.path)).at(&path);
        match diff(&path, Some(args.old.as_bytes()), args.new.as_bytes()) {
            Some(diff) => preview.diff(diff),
            None => preview,
        }
    }

    async fn call(&self, args: EditArgs, context: &ToolContext) -> Result<ToolOutput, HookError> {
        into_output(
            change(&self.0, context, args.path.clone(), move |pending| edit(pending, &args)).await,
        )
    }
}

fn edit(pending: &mut PendingEdit, args: &EditArgs) -> FileToolResult<ChangeSummary> {
    let path = &args.path;
    let document = &pending.document;
    let old = document.normalize_line_ends(&args.old);
    let new = document.normalize_line_ends(&args.new);
    check(pending, args, &old, &new)?;

    let starts: Vec<_> = memmem::find_iter(&document.text, &old).collect();
    let (Some(&first), Some(&last)) = (starts.first(), starts.last()) else {
        return Err(format!("`old` is not in {path}. {}", advice(document, &old)));
    };
    if args.replace_all != Some(true) {
        // A second match may overlap the first.
        let second = memmem::find(&document.text[first + 1..], &old).map(|at| first + 1 + at);
        match second {
            Some(_) if starts.len() > 1 => return Err(ambiguous(document, path, &starts)),
            Some(second) => return Err(ambiguous(document, path, &[first, second])),
            None => {}
        }
    }
    let kept = document.text.len() - starts.len() * old.len();
    if starts.len().saturating_mul(new.len()).saturating_add(kept) > MAX_CHANGE_BYTES {
        return Err(too_large(path));
    }

    let lines = line_numbers(document, &starts);
    let text = match starts.len() {
        1 => format!("Edited {path} at line {lines}."),
        count => format!("Edited {path} in {count} places, at lines {lines}."),
    };
    let span = document.lines_around(first..last + old.len());
    let removed = document.text[span.clone()].to_vec();
    let tail = document.text.len() - span.end;
    pending.document.splice(starts.iter().map(|&start| start..start + old.len()), &new);
    let inserted = &pending.document.text[span.start..pending.document.text.len() - tail];
    Ok(ChangeSummary { text, diff: pending.diff(Some(&removed), inserted) })
}

fn check(pending: &PendingEdit, args: &EditArgs, old: &[u8], new: &[u8]) -> FileToolResult<()> {
    let path = &args.path;
    Err(if old.is_empty() {
        "`old` is empty. Give the text to replace, or use `write` for a whole file.".to_owned()
    } else if old == new {
        "`old` and `new` are the same. Give the changed text as `new`.".to_owned()
    } else if !pending.exists {
        explain("edit", path, &ErrorKind::NotFound.into())
    } else if pending.is_binary {
        format!("{path} is not UTF-8 or UTF-16 text. Use a command to change it.")
    } else if args.old.contains('\u{fffd}') && pending.document.has_invalid_utf8() {
        format!("In {path}, \u{fffd} stands for bytes that are not UTF-8. Edit the text around it.")
    } else if !new.is_ascii() && pending.document.has_unknown_encoding() {
        format!("The encoding of {path} is unknown. Add only ASCII, or first convert it to UTF-8.")
    } else {
        return Ok(());
    })
}

fn ambiguous(document: &TextFile, path: &str, starts: &[usize]) -> String {
    let count = starts.len();
    let lines = line_numbers(document, starts);
    format!(
        "`old` is in {path} {count} times, at lines {lines}. Add text around it to choose one, or \
         set `replace_all`."
    )
}

fn line_numbers(document: &TextFile, starts: &[usize]) -> String {
    let named = starts.iter().take(MAX_LINES_NAMED).map(|&at| document.line_at(at).to_string());
    let more = (starts.len() > MAX_LINES_NAMED).then(|| "…".to_owned());
    named.chain(more).collect::<Vec<_>>().join(", ")
}

fn advice(document: &TextFile, old: &[u8]) -> String {
    let Some(near) = near_match(&document.text, old) else {
        return "Read the file again, and copy the text exactly.".to_owned();
    };
    let line = document.line_at(near.start);
    let lines = document.lines_around(near.clone());
    let found = format!("The text at line {line} differs from it only in whitespace");
    match [lines, near].into_iter().find(|quote| quote.len() <= MAX_QUOTE_BYTES) {
        Some(quote) => {
            let quote = String::from_utf8_lossy(&document.text[quote]);
            format!("{found}. Copy it exactly:\n{}", quote.trim_end_matches('\n'))
        }
        None => format!("{found}. Read it again, and copy it exactly."),
    }
}

/// Where `old` is, if whitespace does not count.
fn near_match(text: &[u8], old: &[u8]) -> Option<Range<usize>> {
    let strip_whitespace =
        |text: &[u8]| non_whitespace_offsets(text).map(|at| text[at]).collect::<Vec<_>>();
    let old = Some(strip_whitespace(old)).filter(|old| !old.is_empty())?;
    let skipped = memmem::find(&strip_whitespace(text), &old)?;
    let mut offsets = non_whitespace_offsets(text).skip(skipped).peekable();
    Some(*offsets.peek()?..offsets.nth(old.len() - 1)? + 1)
}

/// The offsets of the bytes that are not whitespace. Unicode spaces, such as a no-break space,
/// count as whitespace.
fn non_whitespace_offsets(text: &[u8]) -> impl Iterator<Item = usize> {
    let blanks = text.utf8_chunks().flat_map(|chunk| {
        let valid =
            chunk.valid().chars().flat_map(|it| repeat_n(it.is_whitespace(), it.len_utf8()));
        valid.chain(repeat_n(false, chunk.invalid().len()))
    });
    blanks.enumerate().filter(|(_, is_blank)| !is_blank).map(|(at, _)| at)
}
