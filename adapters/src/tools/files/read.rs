//! The `read` tool.

use std::{
    fs::File,
    io::{self, ErrorKind, Read as _},
    path::Path,
    sync::Arc,
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use encoding_rs::UTF_8;
use onbook_actors::ports::{HookError, ToolContext, ToolOutput};
use onbook_protocol::{Effect, Preview, ToolKind};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::{
    blocking::{run_blocking, run_guarded},
    change::buffer,
    error::{FileToolResult, explain, into_output},
    lines::{self, LineReader, TextFormat},
    page::ResultPage,
    path_guard::{AccessMode, PathGuard},
    walk,
};
use crate::{
    fs::real::{self, MAX_CHANGE_BYTES},
    image::image_type,
    tools::Tool,
    workspace::ProtectedPaths,
};

const MAX_LINE_BYTES: usize = 2000;
/// In base64 this stays under the 5 MB that providers take.
const MAX_IMAGE_BYTES: u64 = 3_500_000;
const MAX_IMAGE_PIXELS: u32 = 8000;
const MAX_ENTRIES: usize = 500;

pub struct ReadTool(pub Arc<ProtectedPaths>);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadArgs {
    path: String,
    /// First line, from 1
    offset: Option<usize>,
    /// Number of lines
    limit: Option<usize>,
}

/// What is at a path on disk.
enum PathContents {
    Nothing,
    Text { head: Vec<u8>, rest: File, suits_editor: bool },
    Other(ToolOutput),
}

#[async_trait]
impl Tool for ReadTool {
    type Args = ReadArgs;

    fn name(&self) -> &str {
        "read"
    }

    fn description(&self) -> &str {
        "Read a text file as numbered lines, view an image, or list a folder. Paths are relative \
         to the working directory, or absolute."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn preview(&self, args: &ReadArgs, cwd: &Path) -> Preview {
        Preview::new(ToolKind::Read, format!("Read {}", args.path)).at(cwd.join(&args.path))
    }

    async fn call(&self, args: ReadArgs, context: &ToolContext) -> Result<ToolOutput, HookError> {
        into_output(self.read(args, context).await)
    }
}

impl ReadTool {
    async fn read(&self, args: ReadArgs, context: &ToolContext) -> FileToolResult<ToolOutput> {
        let path = args.path.clone();
        let max_bytes = context.result_bytes();
        let (target, found) = run_guarded(&self.0, context, move |guard, _| {
            let target = guard.check(&path, AccessMode::Read)?;
            let found = match real::open(&target.real) {
                Ok(file) => classify(file, &path),
                Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(PathContents::Nothing),
                Err(cause) if cause.kind() == ErrorKind::IsADirectory => {
                    list(guard, &target.real, &path, max_bytes)
                }
                Err(cause) => Err(cause),
            };
            Ok((target, found.map_err(|cause| explain("read", &path, &cause))?))
        })
        .await?;

        let unsaved = match found {
            PathContents::Other(output) => return Ok(output),
            PathContents::Nothing => buffer(context, &target, &args.path, false).await?,
            PathContents::Text { suits_editor: false, .. } => None,
            PathContents::Text { .. } => buffer(context, &target, &args.path, true).await?,
        };
        run_blocking(move |cancel| {
            let shown = match (unsaved, found) {
                (Some(text), _) => {
                    numbered_lines(text.into_bytes(), io::empty(), &args, max_bytes, cancel)
                }
                (None, PathContents::Text { head, rest, .. }) => {
                    numbered_lines(head, rest, &args, max_bytes, cancel)
                }
                (None, _) => Err(ErrorKind::NotFound.into()),
            };
            shown.map_err(|cause| explain("read", &args.path, &cause))
        })
        .await
    }
}

fn classify(file: File, path: &str) -> io::Result<PathContents> {
    let size = file.metadata()?.len();
    let mut head = lines::head(&file)?;
    let Some(media_type) = image_type(&head) else {
        let Some(format) = TextFormat::of(&head) else {
            return Ok(PathContents::Other(binary(path)));
        };
        // An editor hands over the whole file, and can be trusted only with UTF-8.
        let is_utf8 = format.encoding == UTF_8
            && !str::from_utf8(&head).is_err_and(|error| error.error_len().is_some());
        let suits_editor = is_utf8 && size <= MAX_CHANGE_BYTES as u64;
        return Ok(PathContents::Text { head, rest: file, suits_editor });
    };
    if size > MAX_IMAGE_BYTES || png_side(&head).is_some_and(|side| side > MAX_IMAGE_PIXELS) {
        return Ok(PathContents::Other(ToolOutput::error(format!(
            "The image {path} is over {MAX_IMAGE_BYTES} bytes or {MAX_IMAGE_PIXELS} pixels a \
             side. Read a smaller copy."
        ))));
    }
    file.take(MAX_IMAGE_BYTES).read_to_end(&mut head)?;
    let caption = ToolOutput::from(format!("{path} is an image of {size} bytes."));
    Ok(PathContents::Other(caption.image(media_type, BASE64_STANDARD.encode(head))))
}

/// The longer side of a PNG. A screenshot of a whole page is small in bytes, yet providers refuse
/// it.
fn png_side(head: &[u8]) -> Option<u32> {
    let (sides, _) = head.get(12..24)?.strip_prefix(b"IHDR")?.as_chunks();
    sides.iter().copied().map(u32::from_be_bytes).max()
}

fn binary(path: &str) -> ToolOutput {
    ToolOutput::error(format!(
        "{path} is neither UTF-8 or UTF-16 text nor a PNG, JPEG, GIF or WebP image. Use a command \
         to inspect or convert it."
    ))
}

fn list(guard: &PathGuard, real: &Path, path: &str, max_bytes: usize) -> io::Result<PathContents> {
    let entries = walk::entries(guard, &real::open_folder(real)?, real)?;
    let mut page = ResultPage::new(max_bytes, 1 + MAX_ENTRIES);
    page.push(&format!("{path} is a folder. Entries: {}", entries.len()));
    for (name, kind) in &entries {
        let suffix = if kind.is_dir() { "/" } else { "" };
        if !page.push(&(guard.display(Path::new(name)) + suffix)) {
            page.note("The rest is left out. Use `glob` to choose among them.");
            break;
        }
    }
    Ok(PathContents::Other(page.finish().into()))
}

fn numbered_lines(
    head: Vec<u8>,
    rest: impl io::Read,
    args: &ReadArgs,
    max_bytes: usize,
    cancel: &CancellationToken,
) -> io::Result<ToolOutput> {
    let width = MAX_LINE_BYTES.min(max_bytes / 4);
    // One byte more shows whether the cut would split a character.
    let Some(mut lines) = LineReader::new(head, rest, width + 1, cancel) else {
        return Ok(binary(&args.path));
    };
    let first = args.offset.unwrap_or(1);
    let mut page =
        ResultPage::new(max_bytes, args.limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX));
    let mut count = 0;
    let mut is_cut = false;
    let mut is_lossy = false;
    let mut has_more = false;
    while let Some(line) = lines.next()? {
        count += 1;
        if count < first {
            continue;
        }
        let kept = &line.text[..lines::boundary(line.text, width)];
        let mut shown = format!("{count}\t{}", String::from_utf8_lossy(kept));
        if line.length > kept.len() {
            shown += &format!("[… {} more bytes]", line.length - kept.len());
        }
        has_more = !page.push(&shown);
        if has_more {
            break;
        }
        is_cut |= line.length > kept.len();
        is_lossy |= str::from_utf8(kept).is_err();
    }
    if count == 0 {
        page.note("The file is empty.");
    } else if page.is_empty() {
        let path = &args.path;
        return Ok(ToolOutput::error(format!("{path} ends at line {count}. Use a lower offset.")));
    }
    if is_cut {
        page.note("Long lines are cut. `grep` shows the text around a match in them.");
    }
    if is_lossy {
        page.note("Bytes that are not UTF-8 are shown as \u{fffd}. `edit` keeps them as they are.");
    }
    if has_more {
        page.note(&format!("There is more. Read on with offset {count}."));
    }
    Ok(page.finish().into())
}
