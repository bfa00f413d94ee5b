//! Parses a source: a zip file, a git URL, or a local repository with a ref.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use onbook_actors::ports::PluginSource;
use onbook_protocol::{Error, ErrorCode, Result};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::local;
use crate::fs::PathBoundary;

/// The most parts of a `/tree/` URL that are tried as its ref.
const REF_PARTS: usize = 6;

/// A source that must be unpacked before it can be read.
pub enum PackedSource {
    Zip(PathBuf),
    Upload(Arc<[u8]>),
    Git(Box<Repository>),
}

pub struct Repository {
    pub location: RepositoryLocation,
    /// What the source may mean, in the order to try. Only a `/tree/` URL has several, since it
    /// does not say where a ref such as `feature/x` ends.
    pub targets: Vec<GitTarget>,
}

pub enum RepositoryLocation {
    /// If `confined`, the path is a git folder that has been checked. Otherwise git interprets the
    /// path.
    Local { path: PathBuf, confined: bool },
    /// `url` has no credentials. Git is given `as_scp` if the source was written that way.
    Remote { url: Url, login: Option<String>, as_scp: Option<String> },
}

#[derive(Clone)]
pub struct GitTarget {
    pub reference: String,
    /// Empty for the whole repository.
    pub subfolder: String,
}

/// `None` for a plain folder, which is read where it is. This blocks.
pub fn parse(source: &PluginSource, workspace: &PathBoundary) -> Result<Option<PackedSource>> {
    if let Some(bytes) = &source.upload {
        return Ok(Some(PackedSource::Upload(bytes.clone())));
    }
    let given = source.with_credentials();
    let text = given.to_str().unwrap_or_default().trim();
    let (base, fragment) = text.split_once('#').map_or((text, None), |(a, b)| (a, Some(b)));
    let refuse = |problem: &str| invalid(format!("{source}: {problem}"));
    let (location, targets) = if base.contains("://") {
        let url = Url::parse(base.strip_prefix("git+").unwrap_or(base));
        let url = url.map_err(|cause| refuse(&format!("{cause}; percent-encode any password")))?;
        if url.scheme() != "file" {
            remote(url, None, fragment).map_err(refuse)?
        } else {
            let path = url.to_file_path().map_err(|()| refuse("write it as file:///PATH"))?;
            match workspace.check(&path)? {
                real if is_zip(&path, &real) && fragment.is_none() => {
                    return Ok(Some(PackedSource::Zip(real)));
                }
                real => (local_location(real, workspace)?, vec![target(fragment).map_err(refuse)?]),
            }
        }
    } else if let Some(url) = scp_like(base) {
        remote(url, Some(base.to_owned()), fragment).map_err(refuse)?
    } else {
        let real = workspace.check(given).map_err(|error| {
            let message = error.to_string().replace(&*given.to_string_lossy(), &source.to_string());
            Error::new(error.code(), message)
        })?;
        if is_zip(given, &real) {
            return Ok(Some(PackedSource::Zip(real)));
        }
        // A folder may have `#` in its name.
        if fragment.is_none() || base.is_empty() || real.exists() {
            return Ok(None);
        }
        match workspace.check(Path::new(base))? {
            real if !real.is_dir() => return Ok(None),
            real => (local_location(real, workspace)?, vec![target(fragment).map_err(refuse)?]),
        }
    };
    Ok(Some(PackedSource::Git(Box::new(Repository { location, targets }))))
}

fn local_location(real: PathBuf, workspace: &PathBoundary) -> Result<RepositoryLocation> {
    local::check_repository(real, workspace)
        .map(|(path, confined)| RepositoryLocation::Local { path, confined })
}

fn is_zip(given: &Path, real: &Path) -> bool {
    given.extension().is_some_and(|it| it.eq_ignore_ascii_case("zip")) && real.is_file()
}

/// Reads `user@host:path`.
fn scp_like(text: &str) -> Option<Url> {
    let (login, path) = text.split_once(':')?;
    let (user, host) = login.split_once('@')?;
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let is_plain = is_word(user) && is_word(host) && !path.contains('@');
    let url = format!("ssh://{login}/{}", path.trim_start_matches('/'));
    Url::parse(&url).ok().filter(|_| is_plain)
}

fn remote(
    mut url: Url,
    as_scp: Option<String>,
    fragment: Option<&str>,
) -> Result<(RepositoryLocation, Vec<GitTarget>), &'static str> {
    let is_web = matches!(url.scheme(), "http" | "https");
    if !is_web && !matches!(url.scheme(), "ssh" | "git") {
        return Err("a git URL must start with https://, http://, ssh://, git:// or file://");
    }
    // Git decodes an ssh or git URL before it splits it, and could find another host than we do.
    let is_unsafe = |text: &str| text.starts_with('-') || text.contains('%');
    if url.host_str().is_none_or(is_unsafe)
        || !is_web && (is_unsafe(url.username()) || url.path().contains(['[', '%']))
    {
        return Err("its host, user or path is not usable; write them as plain text");
    }
    if url.path().to_ascii_lowercase().ends_with(".zip") {
        return Err("a zip file is installed from the disk; download it first");
    }
    let user = decode(url.username());
    let password = decode(url.password().unwrap_or_default());
    let login = Some(format!("{user}:{password}")).filter(|login| is_web && login != ":");
    let _ = url.set_password(None);
    if url.scheme() != "ssh" {
        let _ = url.set_username("");
    }
    url.set_query(None);
    let targets = match web_page(&url).filter(|_| is_web && fragment.is_none()) {
        Some((repository, parts)) => {
            url.set_path(&repository);
            let split = |at| GitTarget::new(&parts[..at].join("/"), &parts[at..].join("/"));
            let longer = (2..=parts.len().min(REF_PARTS)).map_while(|at| split(at).ok());
            [split(1)?].into_iter().chain(longer).collect()
        }
        None => vec![target(fragment)?],
    };
    Ok((RepositoryLocation::Remote { url, login, as_scp }, targets))
}

/// Splits GitHub's `/OWNER/REPO/tree/REF/PATH`, or GitLab's `/GROUPS/REPO/-/tree/REF/PATH`.
fn web_page(url: &Url) -> Option<(String, Vec<String>)> {
    let parts: Vec<_> = url.path_segments()?.filter(|part| !part.is_empty()).collect();
    let (end, tree) = match parts.windows(2).position(|pair| pair == ["-", "tree"]) {
        Some(dash) => (dash, dash + 1),
        None => (2, 2),
    };
    let rest = parts.get(tree + 1..).filter(|rest| !rest.is_empty() && parts[tree] == "tree")?;
    Some((parts[..end].join("/"), rest.iter().map(|part| decode(part)).collect()))
}

/// Reads `REF`, `REF:SUBFOLDER` or `:SUBFOLDER`.
fn target(fragment: Option<&str>) -> Result<GitTarget, &'static str> {
    let fragment = fragment.unwrap_or_default();
    let (reference, subfolder) = fragment.split_once(':').unwrap_or((fragment, ""));
    GitTarget::new(reference, subfolder)
}

impl GitTarget {
    fn new(reference: &str, subfolder: &str) -> Result<Self, &'static str> {
        // Any of these would make it a refspec or an expression.
        let is_syntax = |c: char| c.is_control() || " :*?[^~\\".contains(c);
        if reference.starts_with('+') || reference.contains(is_syntax) {
            return Err("its ref is not usable; give a branch, a tag or a full commit hash");
        }
        let parts: Vec<_> =
            subfolder.split(['/', '\\']).filter(|it| !matches!(*it, "" | ".")).collect();
        if parts.contains(&"..") {
            return Err("its subfolder has `..` in it; give a path from the repository's root");
        }
        let reference = if reference.is_empty() { "HEAD" } else { reference };
        Ok(Self { reference: reference.to_owned(), subfolder: parts.join("/") })
    }
}

impl Repository {
    /// The subfolder's name, or else the repository's.
    pub fn title(&self) -> &str {
        let path = match &self.location {
            RepositoryLocation::Local { path, .. } => path.to_str().unwrap_or_default(),
            RepositoryLocation::Remote { url, .. } => url.path(),
        };
        let subfolder = self.targets.first().map_or("", |target| &target.subfolder);
        let names = subfolder.rsplit('/').chain(path.rsplit(['/', '\\']));
        names.map(|name| name.trim_end_matches(".git")).find(|it| !it.is_empty()).unwrap_or("")
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            RepositoryLocation::Local { path, .. } => path.display().fmt(f)?,
            RepositoryLocation::Remote { as_scp: Some(text), .. } => text.fmt(f)?,
            RepositoryLocation::Remote { url, .. } => url.fmt(f)?,
        }
        let Some(GitTarget { reference, subfolder }) = self.targets.first() else { return Ok(()) };
        // A bare path would mean the folder, with whatever has not been committed.
        let is_remote = matches!(self.location, RepositoryLocation::Remote { .. });
        match (reference.as_str(), subfolder.as_str()) {
            ("HEAD", "") if is_remote => Ok(()),
            (_, "") => write!(f, "#{reference}"),
            _ => write!(f, "#{reference}:{subfolder}"),
        }
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn invalid(message: String) -> Error {
    Error::new(ErrorCode::PluginInvalid, message)
}
