//! The `grep` tool.

use std::{collections::VecDeque, io, ops::ControlFlow, path::Path, sync::Arc};

use async_trait::async_trait;
use onbook_actors::ports::{HookError, ToolContext, ToolOutput};
use onbook_protocol::{Effect, Preview};
use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::{
    blocking::run_guarded,
    error::{FileToolResult, into_output},
    glob::search_preview,
    lines::{self, LineReader, TextLine},
    page::ResultPage,
    path_guard::PathGuard,
    walk::{FileWalk, WalkEntry},
};
use crate::{tools::Tool, workspace::ProtectedPaths};

const MAX_LINES: usize = 500;
const MAX_CONTEXT: usize = 50;
/// How much of a line is searched, and how much is shown.
const SEARCHED_BYTES: usize = 2 << 20;
const SHOWN_BYTES: usize = 400;

pub struct GrepTool(pub Arc<ProtectedPaths>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrepArgs {
    pattern: String,
    /// File or folder to search
    path: Option<String>,
    /// Only files that match, such as `*.rs`
    glob: Option<String>,
    ignore_case: Option<bool>,
    /// Lines to show around each match
    context: Option<usize>,
    /// List only the names of files
    files_only: Option<bool>,
}

#[async_trait]
impl Tool for GrepTool {
    type Args = GrepArgs;

    fn name(&self) -> &str {
        "grep"
    }

    fn description(&self) -> &str {
        "Find lines that match a regular expression (Rust syntax), as `path:line:text`. Skips \
         binary files and what git ignores."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn preview(&self, args: &GrepArgs, cwd: &Path) -> Preview {
        search_preview("Search for", &args.pattern, args.path.as_deref(), cwd)
    }

    async fn call(&self, args: GrepArgs, context: &ToolContext) -> Result<ToolOutput, HookError> {
        let page = ResultPage::new(context.result_bytes(), MAX_LINES);
        into_output(
            run_guarded(&self.0, context, move |guard, cancel| grep(&args, page, guard, cancel))
                .await,
        )
    }
}

struct GrepSearch<'a> {
    regex: Regex,
    context: usize,
    files_only: bool,
    cancel: &'a CancellationToken,
    page: ResultPage,
    has_long_lines: bool,
}

fn grep(
    args: &GrepArgs,
    page: ResultPage,
    guard: &PathGuard,
    cancel: &CancellationToken,
) -> FileToolResult<String> {
    let mut regex = RegexBuilder::new(&args.pattern);
    let regex =
        regex.case_insensitive(args.ignore_case == Some(true)).build().map_err(|error| {
            format!("{error}\nFix the pattern. Put `\\` before a character to match it literally.")
        })?;
    let context = args.context.unwrap_or(0).min(MAX_CONTEXT);
    let files_only = args.files_only == Some(true);
    let mut search = GrepSearch { regex, context, files_only, cancel, page, has_long_lines: false };

    let mut unreadable = 0;
    let walk = FileWalk::new(guard, cancel, args.path.as_deref(), args.glob.as_deref())?;
    let skipped = walk.run(&mut |entry| {
        // What a link leads to is searched under its own name.
        if entry.is_link {
            return ControlFlow::Continue(());
        }
        match search.file(&entry, &guard.display(entry.real)) {
            Ok(true) => {}
            Ok(false) => {
                search
                    .page
                    .note("There are more matches. Narrow the pattern, the path or the glob.");
                return ControlFlow::Break(());
            }
            Err(_) => unreadable += 1,
        }
        ControlFlow::Continue(())
    })?;

    let GrepSearch { mut page, has_long_lines, .. } = search;
    if page.is_empty() {
        page.note("No matches in text files. To search an ignored folder, give it as the path.");
    }
    if has_long_lines {
        page.note(&format!("Only the first {} MiB of a line is searched.", SEARCHED_BYTES >> 20));
    }
    if unreadable > 0 {
        page.note(&format!("Files skipped as unreadable: {unreadable}."));
    }
    if let Some(note) = skipped {
        page.note(&note);
    }
    Ok(page.finish())
}

impl GrepSearch<'_> {
    /// Adds a file's matches to the page. `false` if they do not all fit.
    fn file(&mut self, entry: &WalkEntry, name: &str) -> io::Result<bool> {
        let file = entry.open()?;
        let Some(mut lines) =
            LineReader::new(lines::head(&file)?, file, SEARCHED_BYTES, self.cancel)
        else {
            return Ok(true);
        };
        let mut before = VecDeque::new();
        let mut number = 0;
        let mut last_match = None;
        let mut last_shown = None;
        while let Some(line) = lines.next()? {
            number += 1;
            self.has_long_lines |= line.length > line.text.len();
            let Some(found) = self.regex.find(line.text) else {
                if last_match.is_some_and(|last| number <= last + self.context) {
                    last_shown = Some(number);
                    if !self.page.push(&format!("{name}-{number}-{}", excerpt(&line, 0))) {
                        return Ok(false);
                    }
                } else if self.context > 0 {
                    before.push_back((number, excerpt(&line, 0)));
                    before.drain(..before.len().saturating_sub(self.context));
                }
                continue;
            };
            if self.files_only {
                return Ok(self.page.push(name));
            }
            let follows_on = last_shown == Some(number - before.len() - 1);
            let gap = self.context > 0 && !follows_on && !self.page.is_empty();
            if gap && !self.page.push("--") {
                return Ok(false);
            }
            for (number, text) in before.drain(..) {
                if !self.page.push(&format!("{name}-{number}-{text}")) {
                    return Ok(false);
                }
            }
            if !self.page.push(&format!("{name}:{number}:{}", excerpt(&line, found.start()))) {
                return Ok(false);
            }
            last_match = Some(number);
            last_shown = Some(number);
        }
        Ok(true)
    }
}

/// A line, or the part of a long one around `focus`.
fn excerpt(line: &TextLine, focus: usize) -> String {
    let start = if line.length > SHOWN_BYTES { focus.saturating_sub(SHOWN_BYTES / 4) } else { 0 };
    let end = lines::boundary(line.text, start + SHOWN_BYTES);
    let start = lines::boundary(line.text, start);
    let mark = |is_cut| if is_cut { "[…]" } else { "" };
    let text = String::from_utf8_lossy(&line.text[start..end]);
    format!("{}{text}{}", mark(start > 0), mark(end < line.length))
}
