//! Packs folders into bundles for a store that machines share, and unpacks them into this machine's
//! home.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read, Write},
    path::{Component, Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use onbook_actors::ports::{Bundle, PackedSkills};
use onbook_protocol::{Error, ErrorCode, Library, Limits, Result, TenantId};
use serde::{Deserialize, Serialize};

use super::Home;
use crate::fs::{
    FileError, FileTree, ReadPolicy, TreeNode, durable, link_within, os, real_path, unavailable,
};

const LAST_SHARED: &str = ".last-shared";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum BundleItem {
    Folder,
    File {
        base64: String,
        executable: bool,
    },
    /// A symlink with its final target, relative to the bundle's root.
    Link(PathBuf),
}

struct BundlePacker<'a> {
    items: BTreeMap<PathBuf, BundleItem>,
    /// The links that were left out because they lead out of the folder that was added.
    outside_links: Vec<PathBuf>,
    policy: &'a ReadPolicy,
    files: usize,
    bytes: usize,
}

/// Packs a plugin's copy.
pub fn pack_copy(
    home: &Home,
    policy: &ReadPolicy,
    tenant: &TenantId,
    copy: &str,
) -> Result<Bundle> {
    let mut packer = BundlePacker::new(policy);
    packer.add_folder(&home.copy_path(tenant, copy)?, Path::new(""))?;
    packer.finish()
}

/// Packs a tenant's skills. This follows the links that sessions may follow: those directly in
/// `skills`, and a skill's own file.
pub fn pack_skills(
    home: &Home,
    policy: &ReadPolicy,
    tenant: &TenantId,
    library: &Library,
) -> Result<PackedSkills> {
    let root = home.tenant(tenant);
    let mut packer = BundlePacker::new(policy);
    let files = library.skills.iter().map(|skill| skill.file.as_path());
    let tops: BTreeSet<_> = files.clone().filter_map(|file| file.iter().next()).collect();
    for top in tops.into_iter().map(Path::new) {
        let unreadable = |cause| unavailable("read", &root.join(top), &cause);
        for entry in fs::read_dir(root.join(top)).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let path = entry.path();
            let name = top.join(entry.file_name());
            if path.exists() && policy.is_private(&root, &path)? {
                continue;
            }
            if path.is_dir() && entry.file_name() != ".git" {
                packer.add_folder(&path, &name)?;
            } else if path.is_file() {
                packer.add_file(&path, name)?;
            }
        }
    }
    for file in files {
        let path = root.join(file);
        if !packer.items.contains_key(file) && path.is_file() && !policy.is_private(&root, &path)? {
            packer.add_file(&path, file.to_owned())?;
        }
    }
    let outside_link =
        packer.outside_links.iter().find(|link| !packer.items.contains_key(*link)).cloned();
    Ok(PackedSkills { bundle: packer.finish()?, outside_link })
}

/// Atomically unpacks a bundle as the copy with this name.
pub fn unpack(home: &Home, tenant: &TenantId, copy: &str, bundle: Bundle) -> Result<()> {
    let folder = home.copy_path(tenant, copy)?;
    let items = parse(bundle).ok_or_else(|| {
        Error::new(
            ErrorCode::Damaged,
            "the stored bundle is invalid, or has a path outside its folder",
        )
    })?;
    match write_items(&items, &home.plugins(tenant), &folder) {
        // Another process on this home may have unpacked it first.
        Err(cause) if !folder.is_dir() => Err(unavailable("write", &folder, &cause)),
        _ => Ok(()),
    }
}

/// The note of which versions of the tenant's files this home last shared.
pub fn last_shared(home: &Home, tenant: &TenantId) -> Option<String> {
    fs::read_to_string(home.tenant(tenant).join(LAST_SHARED)).ok()
}

pub fn set_last_shared(home: &Home, tenant: &TenantId, note: &str) -> Result<()> {
    let folder = home.tenant(tenant);
    let write = || {
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(note.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(folder.join(LAST_SHARED)).map(drop).map_err(io::Error::from)
    };
    write().map_err(|cause| unavailable("write to", &folder, &cause))
}

impl<'a> BundlePacker<'a> {
    fn new(policy: &'a ReadPolicy) -> Self {
        Self { items: BTreeMap::new(), outside_links: Vec::new(), policy, files: 0, bytes: 0 }
    }

    fn add_folder(&mut self, folder: &Path, name: &Path) -> Result<()> {
        let root = real_path(folder)?;
        let tree = FileTree::scan(&root, &self.policy.plugin_boundary(&root), &self.policy.limits)?;
        let outside = tree.left_out.iter().filter(|it| matches!(it.1, FileError::Outside(_)));
        self.outside_links.extend(outside.map(|(path, _)| name.join(path)));
        for (path, node) in tree.nodes {
            match node {
                TreeNode::File { .. } => self.add_file(&root.join(&path), name.join(path))?,
                TreeNode::Folder => {
                    self.items.insert(name.join(path), BundleItem::Folder);
                }
                TreeNode::Link(to) => {
                    self.items.insert(name.join(path), BundleItem::Link(name.join(to)));
                }
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, name: PathBuf) -> Result<()> {
        let Limits { plugin_bytes, plugin_files, .. } = self.policy.limits;
        let room = (plugin_bytes - self.bytes) as u64;
        let mut bytes = Vec::new();
        let mut read = || {
            let file = File::open(path)?;
            (&file).take(room.saturating_add(1)).read_to_end(&mut bytes)?;
            file.metadata()
        };
        let metadata = read().map_err(|cause| unavailable("read", path, &cause))?;
        self.files += 1;
        self.bytes += bytes.len();
        let error = if self.files > plugin_files {
            FileError::OverLimit("plugin_files", plugin_files)
        } else if self.bytes > plugin_bytes {
            FileError::OverLimit("plugin_bytes", plugin_bytes)
        } else {
            let executable = os::mode(&metadata) & 0o100 != 0;
            self.items.insert(
                name,
                BundleItem::File { base64: BASE64_STANDARD.encode(bytes), executable },
            );
            return Ok(());
        };
        let message = format!("with {}, the folder of skills {error}", path.display());
        Err(Error::new(ErrorCode::LimitExceeded, message))
    }

    fn finish(self) -> Result<Bundle> {
        let not_utf8 = self.items.keys().find(|path| path.to_str().is_none());
        let text = serde_json::to_string(&self.items).map_err(|_| {
            let name = not_utf8.map_or("a link's target".into(), |path| path.to_string_lossy());
            Error::invalid(format!("the name of {name} is not UTF-8; rename it"))
        });
        text.map(Bundle)
    }
}

/// The bundle's items. `None` if it is invalid, or if a path in it leads outside.
fn parse(bundle: Bundle) -> Option<BTreeMap<PathBuf, BundleItem>> {
    let items: BTreeMap<PathBuf, BundleItem> = serde_json::from_str(&bundle.0).ok()?;
    let is_inside = |path: &Path| path.components().all(|it| matches!(it, Component::Normal(_)));
    let is_valid = |(path, item): (&PathBuf, &BundleItem)| {
        path.file_name().is_some()
            && is_inside(path)
            && !matches!(item, BundleItem::Link(target) if !is_inside(target))
    };
    items.iter().all(is_valid).then_some(items)
}

fn write_items(
    items: &BTreeMap<PathBuf, BundleItem>,
    plugins: &Path,
    folder: &Path,
) -> io::Result<()> {
    fs::create_dir_all(plugins)?;
    let mut staged = tempfile::tempdir_in(plugins)?;
    for (path, item) in items {
        let path = staged.path().join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match item {
            BundleItem::Folder => fs::create_dir_all(path)?,
            BundleItem::File { base64, executable } => {
                let bytes = BASE64_STANDARD.decode(base64).map_err(io::Error::other)?;
                os::create(&path, if *executable { 0o755 } else { 0o644 })?.write_all(&bytes)?;
            }
            BundleItem::Link(_) => {}
        }
    }
    // Links are made last, when every folder exists, so that nothing is ever written through one.
    for (path, item) in items {
        if let BundleItem::Link(target) = item
            && !staged.path().join(path).is_dir()
        {
            link_within(staged.path(), path, target, staged.path())?;
        }
    }
    durable::sync_all(staged.path())?;
    fs::rename(staged.path(), folder)?;
    staged.disable_cleanup(true);
    durable::sync_names(plugins);
    Ok(())
}
