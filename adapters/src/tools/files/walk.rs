//! The files that a search covers, in the order of their paths.
//!
//! The walk goes from one open folder to the next and follows no link, so it cannot be led out of
//! bounds. That is why it reads the ignore files itself.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, ErrorKind, Read},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, FileType};
use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tokio_util::sync::CancellationToken;

use super::{
    error::{FileToolResult, explain},
    path_guard::{AccessMode, PathGuard},
};
use crate::fs::{encoding_of, real};

/// Each level holds a folder open.
const MAX_DEPTH: usize = 64;
const MAX_IGNORE_BYTES: u64 = 1 << 20;

pub struct FileWalk<'a> {
    guard: &'a PathGuard,
    cancel: &'a CancellationToken,
    /// Where it starts, as the model named it and as it really is.
    path: String,
    start: PathBuf,
    filter: Option<GlobFilter>,
    /// Folders that are too deep or cannot be read.
    skipped: usize,
}

/// A regular file, or a link.
pub struct WalkEntry<'a> {
    pub real: &'a Path,
    pub is_link: bool,
    folder: &'a Dir,
    name: &'a OsStr,
}

struct GlobFilter {
    glob: GlobMatcher,
    is_negated: bool,
    /// How far down it can match.
    depth: usize,
}

/// The ignore rules of a folder, and of those above it in its repository.
struct IgnoreRules<'a> {
    own: &'a [Gitignore],
    outer: Option<&'a IgnoreRules<'a>>,
}

type Visitor<'a> = &'a mut dyn FnMut(WalkEntry) -> ControlFlow<()>;

impl<'a> FileWalk<'a> {
    /// The files under `path` that match `glob`.
    pub fn new(
        guard: &'a PathGuard,
        cancel: &'a CancellationToken,
        path: Option<&str>,
        glob: Option<&str>,
    ) -> FileToolResult<Self> {
        let glob = glob.filter(|glob| !glob.is_empty());
        let (prefix, filter) = glob.map(GlobFilter::parse).transpose()?.unzip();
        let path = path.into_iter().chain(prefix).filter(|part| !part.is_empty());
        let path = path.collect::<PathBuf>().to_string_lossy().into_owned();
        let start = guard.check(&path, AccessMode::Read)?.real;
        if start.strip_prefix(&guard.cwd).unwrap_or(&start).iter().any(|name| name == ".git") {
            return Err("`.git` is never searched. Use a git command, or `read`.".to_owned());
        }
        Ok(Self { guard, cancel, path, start, filter, skipped: 0 })
    }

    /// Visits each file until told to stop. Gives a note if some folders had to be left out.
    pub fn run(mut self, visit: Visitor) -> FileToolResult<Option<String>> {
        self.begin(visit).map_err(|cause| explain("search", &self.path, &cause))?;
        let count = self.skipped;
        Ok((count > 0).then(|| format!("Folders skipped as unreadable or too deep: {count}.")))
    }

    fn begin(&mut self, visit: Visitor) -> io::Result<()> {
        let start = self.start.clone();
        let folder = match (real::open_folder(&start), start.parent().zip(start.file_name())) {
            (Err(cause), Some((parent, name))) if cause.kind() == ErrorKind::NotADirectory => {
                let folder = &real::open_folder(parent)?;
                real::open_in(folder, name)?;
                let _ = visit(WalkEntry { real: &start, is_link: false, folder, name });
                return Ok(());
            }
            (folder, _) => folder?,
        };
        let top = self.guard.project(&start).unwrap_or(&self.guard.cwd);
        let above = start.ancestors().skip(1).take_while(|above| above.starts_with(top));
        let above = above
            .filter_map(|above| Some(read_ignore_rules(&real::open_folder(above).ok()?, above)));
        let outer = IgnoreRules { own: &above.collect::<Vec<_>>(), outer: None };
        self.descend(&folder, &start, &outer, 1, visit).map(drop)
    }

    fn descend(
        &mut self,
        folder: &Dir,
        path: &Path,
        outer: &IgnoreRules,
        depth: usize,
        visit: Visitor,
    ) -> io::Result<ControlFlow<()>> {
        let entries = entries(self.guard, folder, path)?;
        let is_repository = entries.iter().any(|(name, _)| name == ".git");
        let outer = (!is_repository).then_some(outer);
        let rules = IgnoreRules { own: &[read_ignore_rules(folder, path)], outer };
        for (name, kind) in &entries {
            if self.cancel.is_cancelled() {
                return Ok(ControlFlow::Break(()));
            }
            let real = &path.join(name);
            if name == ".git" || rules.ignore(real, kind.is_dir()) {
                continue;
            }
            let flow = if !kind.is_dir() {
                if !(kind.is_file() || kind.is_symlink()) || !self.selects(real) {
                    continue;
                }
                visit(WalkEntry { real, is_link: kind.is_symlink(), folder, name })
            } else if self.filter.as_ref().is_some_and(|filter| depth >= filter.depth) {
                continue;
            } else {
                let child = folder.open_dir_nofollow(name).ok().filter(|_| depth < MAX_DEPTH);
                let flow = child
                    .and_then(|child| self.descend(&child, real, &rules, depth + 1, visit).ok());
                self.skipped += usize::from(flow.is_none());
                flow.unwrap_or(ControlFlow::Continue(()))
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn selects(&self, real: &Path) -> bool {
        let relative = real.strip_prefix(&self.start).unwrap_or(real);
        self.filter.as_ref().is_none_or(|it| it.glob.is_match(relative) != it.is_negated)
    }
}

impl WalkEntry<'_> {
    pub fn open(&self) -> io::Result<File> {
        real::open_in(self.folder, self.name)
    }
}

impl GlobFilter {
    /// Splits off the folders that the pattern names outright, so that only they are walked.
    fn parse(pattern: &str) -> FileToolResult<(&str, Self)> {
        let negated = pattern.strip_prefix('!');
        let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
        let (prefix, rest) = match negated {
            Some(rest) => ("", rest),
            None => pattern.split_at(literal.rfind('/').map_or(0, |at| at + 1)),
        };
        let glob = match rest {
            "" => "**".to_owned(),
            _ if pattern.contains('/') => rest.to_owned(),
            _ => format!("**/{rest}"),
        };
        let is_deep = negated.is_some() || glob.contains("**");
        let depth = if is_deep { usize::MAX } else { glob.split('/').count() };
        let glob = GlobBuilder::new(&glob).literal_separator(true).build().map_err(|error| {
            format!("`{pattern}` is not a glob: {}. Use one such as `src/**/*.rs`.", error.kind())
        })?;
        Ok((prefix, Self { glob: glob.compile_matcher(), is_negated: negated.is_some(), depth }))
    }
}

impl IgnoreRules<'_> {
    /// The nearest rule about a path decides.
    fn ignore(&self, real: &Path, is_folder: bool) -> bool {
        let all = std::iter::successors(Some(self), |rules| rules.outer).flat_map(|it| it.own);
        let mut matches = all.map(|rules| rules.matched(real, is_folder));
        matches.find(|matched| !matched.is_none()).is_some_and(|matched| matched.is_ignore())
    }
}

/// What is in a folder and is not private, sorted by name.
pub fn entries(
    guard: &PathGuard,
    folder: &Dir,
    real: &Path,
) -> io::Result<Vec<(OsString, FileType)>> {
    let mut entries = Vec::new();
    for entry in folder.entries()? {
        let entry = entry?;
        let name = entry.file_name();
        if guard.is_private(&real.join(&name), AccessMode::Read) {
            continue;
        }
        // Some file systems do not give the type with the name.
        let kind = entry.file_type().ok().filter(|kind| *kind != FileType::unknown());
        let kind = kind.or_else(|| Some(entry.metadata().ok()?.file_type()));
        entries.extend(kind.map(|kind| (name, kind)));
    }
    entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    Ok(entries)
}

/// Reads a folder's ignore rules. As in git, an unreadable file or an invalid line ignores nothing.
fn read_ignore_rules(folder: &Dir, real: &Path) -> Gitignore {
    let info = folder.open_dir_nofollow(".git").and_then(|git| git.open_dir_nofollow("info")).ok();
    let files =
        [(info.as_ref(), "exclude"), (Some(folder), ".gitignore"), (Some(folder), ".ignore")];
    let mut rules = GitignoreBuilder::new(real);
    for file in files.iter().filter_map(|(at, name)| real::open_in((*at)?, name.as_ref()).ok()) {
        let mut bytes = Vec::new();
        let _ = file.take(MAX_IGNORE_BYTES).read_to_end(&mut bytes);
        for line in encoding_of(&bytes).0.decode(&bytes).0.split(['\r', '\n']) {
            let _ = rules.add_line(None, line);
        }
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}
