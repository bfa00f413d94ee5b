//! Reads the list of plugins in a marketplace, in Claude Code's layout or Codex's.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use onbook_actors::ports::{ListedLocation, ListedPlugin};
use onbook_protocol::{Error, MarketplacePlugin, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{invalid, json::from_object};
use crate::{
    fs::{FileError, PathBoundary, ReadPolicy},
    library::{LibraryEntry, LibraryReader},
};

/// A repository may have both, with other plugins in each. Of two with one name, the first counts.
pub const MARKETPLACE_FILES: [&str; 2] =
    [".claude-plugin/marketplace.json", ".agents/plugins/marketplace.json"];

#[derive(Deserialize)]
struct MarketplaceFile {
    plugins: Vec<Map<String, Value>>,
    #[serde(default)]
    metadata: MarketplaceMetadata,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MarketplaceMetadata {
    /// The folder of the sources that are bare names.
    plugin_root: Option<String>,
}

#[derive(Deserialize)]
struct SourceObject {
    source: String,
    path: Option<String>,
    repo: Option<String>,
    url: Option<String>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    sha: Option<String>,
}

/// The real path of the folder, and its plugins. `None` if nothing is there.
pub fn read(
    policy: &ReadPolicy,
    folder: &Path,
    workspace: &PathBoundary,
) -> Result<Option<(PathBuf, Vec<ListedPlugin>)>> {
    let root = workspace.check(folder)?;
    if !root.exists() {
        return Ok(None);
    }
    let boundary = policy.plugin_boundary(&root);
    let mut reader = LibraryReader::new(&boundary, &policy.limits);
    let top = LibraryEntry::folder(&root, "");
    let mut listed = Vec::<ListedPlugin>::new();
    let mut has_list = false;
    for name in MARKETPLACE_FILES {
        let refuse = |error: FileError| invalid(format!("{}: {error}", root.join(name).display()));
        let Some(file) = reader.find(&top, name).map_err(refuse)? else { continue };
        let text = reader.text(&file, policy.limits.file_bytes).map_err(refuse)?;
        let file: MarketplaceFile =
            serde_json::from_str(&text).map_err(FileError::Json).map_err(refuse)?;
        has_list = true;
        for fields in file.plugins {
            let find =
                |path: &str| find_folder(&reader, &top, file.metadata.plugin_root.as_deref(), path);
            let location = locate(&fields, find);
            listed.push(entry(fields, location));
        }
    }
    if !has_list {
        let files = MARKETPLACE_FILES.join(" nor ");
        return Err(invalid(format!(
            "{} is no marketplace: it has neither {files}",
            root.display()
        )));
    }
    let mut names = BTreeSet::new();
    listed.retain(|it| names.insert(it.summary.name.clone()));
    Ok(Some((root, listed)))
}

fn entry(fields: Map<String, Value>, location: Result<ListedLocation, String>) -> ListedPlugin {
    let text = |key| fields.get(key).and_then(Value::as_str).map(str::to_owned);
    let name = text("name").unwrap_or_default();
    let location = if name.is_empty() { Err("its entry has no name".to_owned()) } else { location };
    let summary =
        MarketplacePlugin::new(name, text("description"), text("version"), location.clone().err());
    ListedPlugin { summary, location, fields }
}

fn locate(
    fields: &Map<String, Value>,
    find_folder: impl Fn(&str) -> Result<ListedLocation, String>,
) -> Result<ListedLocation, String> {
    if fields.get("policy").is_some_and(|policy| policy["installation"] == "NOT_AVAILABLE") {
        return Err("its marketplace says that it is not available".into());
    }
    let source: SourceObject = match fields.get("source") {
        Some(Value::String(path)) => return find_folder(path),
        Some(object) => {
            from_object(object).map_err(|cause| format!("its `source` cannot be read: {cause}"))?
        }
        None => return Err("its entry has no `source`".into()),
    };
    let repository = match (source.source.as_str(), &source.path) {
        ("local", Some(path)) => return find_folder(path),
        ("github", _) => source.repo,
        ("url" | "git-subdir", _) => source.url,
        (kind, _) => {
            return Err(format!("a source of the kind {} cannot be fetched", Error::quote(kind)));
        }
    };
    let repository = repository.ok_or("its `source` names no repository")?;
    let is_local = repository.starts_with("file://");
    let is_remote = ["https://", "http://", "ssh://", "git://", "git@"]
        .iter()
        .any(|it| repository.starts_with(it));
    let is_name = |part: &str| {
        part.starts_with(|c: char| c != '.')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let base = match repository.split_once('/') {
        _ if (is_local || is_remote) && !repository.contains('#') => repository,
        Some((owner, name)) if is_name(owner) && is_name(name) => {
            format!("https://github.com/{repository}")
        }
        _ => return Err("its repository is neither a git URL nor OWNER/NAME".into()),
    };
    let reference = source.sha.or(source.reference).unwrap_or_default();
    Ok(ListedLocation::Repository {
        url: format!("{base}#{reference}:{}", source.path.unwrap_or_default()),
        is_local,
    })
}

fn find_folder(
    reader: &LibraryReader,
    top: &LibraryEntry,
    plugin_root: Option<&str>,
    written: &str,
) -> Result<ListedLocation, String> {
    // An author on Windows may have written backslashes.
    let path = written.replace('\\', "/");
    let base = plugin_root.filter(|_| !path.starts_with('.')).unwrap_or_default();
    match reader.resolve(top, &Path::new(base).join(&path)) {
        Ok(found) if found.is_folder() => Ok(ListedLocation::Folder(found.real)),
        Ok(_) => Err(format!("its source {} is no folder", Error::quote(written))),
        Err(error) => Err(format!("its source {} {error}", Error::quote(written))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_source_is_a_folder_a_git_url_or_refused() {
        let cases = [
            (json!("./a"), Some("./a")),
            (json!({ "source": "local", "path": "./a" }), Some("./a")),
            (
                json!({ "source": "github", "repo": "acme/a", "ref": "v1" }),
                Some("https://github.com/acme/a#v1:"),
            ),
            (
                json!({ "source": "url", "url": "https://h.invalid/a", "ref": "v1", "sha": "f0" }),
                Some("https://h.invalid/a#f0:"),
            ),
            (
                json!({ "source": "git-subdir", "url": "acme/all", "path": "a" }),
                Some("https://github.com/acme/all#:a"),
            ),
            (json!({ "source": "url", "url": "/srv/private" }), None),
            (json!({ "source": "url", "url": "../private" }), None),
            (json!({ "source": "url", "url": "git+file:///srv/private" }), None),
            (json!({ "source": "npm", "package": "a" }), None),
            (json!(7), None),
        ];
        for (source, expected) in cases {
            let fields = Map::from_iter([("source".to_owned(), source)]);
            let found = match locate(&fields, |path| Ok(ListedLocation::Folder(path.into()))) {
                Ok(ListedLocation::Folder(path)) => Some(path.display().to_string()),
                Ok(ListedLocation::Repository { url, .. }) => Some(url),
                Err(_) => None,
            };
            assert_eq!(found.as_deref(), expected, "{fields:?}");
        }
    }
}
