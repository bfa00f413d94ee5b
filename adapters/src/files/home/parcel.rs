//! Packs folders for a store that machines share, and unpacks them into this one's home.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read, Write},
    path::{Component, Path, PathBuf},
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use onbook_actors::ports::{Bundle, BundleFiles};
use onbook_protocol::{Error, ErrorCode, Hash, Library, Limits, Result, TenantId};
use serde::{Deserialize, Serialize};

use super::Home;
use crate::{
    files::{Disk, Setup},
    fs::{Fault, Fence, Node, Tree, durable, link_within, os, unavailable},
};

const LAST_SHARED: &str = ".last-shared";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Folder,
    File {
        base64: String,
        executable: bool,
    },
    /// Where it ends, from the parcel's root.
    Link(PathBuf),
}

struct Packer<'a> {
    items: BTreeMap<PathBuf, Item>,
    setup: &'a Setup,
    files: usize,
    bytes: usize,
}

#[async_trait]
impl BundleFiles for Disk {
    async fn pack_copy(&self, tenant: &TenantId, copy: &str) -> Result<Bundle> {
        let (tenant, copy) = (tenant.clone(), copy.to_owned());
        self.run(move |setup| setup.pack_copy(&tenant, &copy)).await
    }

    async fn pack_skills(&self, tenant: &TenantId, library: &Library) -> Result<Bundle> {
        let (tenant, library) = (tenant.clone(), library.clone());
        self.run(move |setup| setup.pack_skills(&tenant, &library)).await
    }

    async fn has_copy(&self, tenant: &TenantId, copy: &str) -> Result<bool> {
        let folder = self.0.home()?.copy(tenant, copy)?;
        self.run(move |_| Ok(folder.is_dir())).await
    }

    async fn unpack(&self, tenant: &TenantId, copy: &str, parcel: Bundle) -> Result<()> {
        let home = self.0.home()?;
        let (plugins, folder) = (home.plugins(tenant), home.copy(tenant, copy)?);
        self.run(move |_| {
            let items = open(parcel).ok_or_else(|| {
                Error::new(ErrorCode::Damaged, "their stored copy is no sound folder")
            })?;
            match unpack(&items, &plugins, &folder) {
                // Another process on this home may have been quicker.
                Err(cause) if !folder.is_dir() => Err(unavailable("write", &folder, &cause)),
                _ => Ok(()),
            }
        })
        .await
    }

    async fn last_shared(&self, tenant: &TenantId) -> Result<Option<Hash>> {
        let file = self.0.home()?.tenant(tenant).join(LAST_SHARED);
        self.run(move |_| Ok(fs::read_to_string(file).ok().and_then(|it| it.parse().ok()))).await
    }

    async fn set_last_shared(&self, tenant: &TenantId, version: Hash) -> Result<()> {
        let folder = self.0.home()?.tenant(tenant);
        self.run(move |_| {
            let write = || {
                let mut file = tempfile::NamedTempFile::new_in(&folder)?;
                write!(file, "{version}")?;
                file.as_file().sync_all()?;
                file.persist(folder.join(LAST_SHARED)).map(drop).map_err(io::Error::from)
            };
            write().map_err(|cause| unavailable("write to", &folder, &cause))
        })
        .await
    }
}

impl Setup {
    fn home(&self) -> Result<&Home> {
        self.home.as_ref().ok_or_else(|| Error::invalid("this process has no home"))
    }

    pub(crate) fn pack_copy(&self, tenant: &TenantId, copy: &str) -> Result<Bundle> {
        let mut packer = Packer::new(self);
        packer.folder(&self.home()?.copy(tenant, copy)?, Path::new(""))?;
        packer.finish()
    }

    /// Follows the links that sessions may follow: those right in `skills`, and a skill's own file.
    pub(crate) fn pack_skills(&self, tenant: &TenantId, library: &Library) -> Result<Bundle> {
        let (root, mut packer) = (self.home()?.tenant(tenant), Packer::new(self));
        let files = library.skills.iter().map(|skill| skill.file.as_path());
        let tops: BTreeSet<_> = files.clone().filter_map(|file| file.iter().next()).collect();
        for top in tops.into_iter().map(Path::new) {
            let unreadable = |cause| unavailable("read", &root.join(top), &cause);
            for entry in fs::read_dir(root.join(top)).map_err(unreadable)? {
                let entry = entry.map_err(unreadable)?;
                let (path, name) = (entry.path(), top.join(entry.file_name()));
                if path.exists() && self.is_private(&root, &path)? {
                    continue;
                }
                if path.is_dir() && entry.file_name() != ".git" {
                    packer.folder(&path, &name)?;
                } else if path.is_file() {
                    packer.file(&path, name)?;
                }
            }
        }
        for file in files {
            let path = root.join(file);
            if !packer.items.contains_key(file)
                && path.is_file()
                && !self.is_private(&root, &path)?
            {
                packer.file(&path, file.to_owned())?;
            }
        }
        packer.finish()
    }
}

impl<'a> Packer<'a> {
    fn new(setup: &'a Setup) -> Self {
        Self { items: BTreeMap::new(), setup, files: 0, bytes: 0 }
    }

    fn folder(&mut self, folder: &Path, name: &Path) -> Result<()> {
        let root = Fence::None.admit(folder)?;
        for (path, node) in Tree::scan(&root, &self.setup.fence(&root), &self.setup.limits)?.nodes {
            match node {
                Node::File { .. } => self.file(&root.join(&path), name.join(path))?,
                Node::Folder => _ = self.items.insert(name.join(path), Item::Folder),
                Node::Link(to) => _ = self.items.insert(name.join(path), Item::Link(name.join(to))),
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, name: PathBuf) -> Result<()> {
        let Limits { plugin_bytes, plugin_files, .. } = self.setup.limits;
        let (room, mut bytes) = ((plugin_bytes - self.bytes) as u64, Vec::new());
        let mut read = || {
            let file = File::open(path)?;
            (&file).take(room.saturating_add(1)).read_to_end(&mut bytes)?;
            file.metadata()
        };
        let metadata = read().map_err(|cause| unavailable("read", path, &cause))?;
        (self.files, self.bytes) = (self.files + 1, self.bytes + bytes.len());
        let fault = if self.files > plugin_files {
            Fault::TooMuch("plugin_files", plugin_files)
        } else if self.bytes > plugin_bytes {
            Fault::TooMuch("plugin_bytes", plugin_bytes)
        } else {
            let executable = os::mode(&metadata) & 0o100 != 0;
            self.items
                .insert(name, Item::File { base64: BASE64_STANDARD.encode(bytes), executable });
            return Ok(());
        };
        let message = format!("with {}, the folder of skills {fault}", path.display());
        Err(Error::new(ErrorCode::LimitExceeded, message))
    }

    fn finish(self) -> Result<Bundle> {
        let odd = self.items.keys().find(|path| path.to_str().is_none());
        let text = serde_json::to_string(&self.items).map_err(|_| {
            let name = odd.map_or("a link's target".into(), |path| path.to_string_lossy());
            Error::invalid(format!("the name of {name} is not UTF-8; rename it"))
        });
        text.map(Bundle)
    }
}

/// The items, if no path among them leads out.
fn open(parcel: Bundle) -> Option<BTreeMap<PathBuf, Item>> {
    let items: BTreeMap<PathBuf, Item> = serde_json::from_str(&parcel.0).ok()?;
    let is_inside = |path: &Path| path.components().all(|it| matches!(it, Component::Normal(_)));
    let is_sound = |(path, item): (&PathBuf, &Item)| {
        path.file_name().is_some()
            && is_inside(path)
            && !matches!(item, Item::Link(target) if !is_inside(target))
    };
    items.iter().all(is_sound).then_some(items)
}

fn unpack(items: &BTreeMap<PathBuf, Item>, plugins: &Path, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(plugins)?;
    let mut staged = tempfile::tempdir_in(plugins)?;
    for (path, item) in items {
        let path = staged.path().join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match item {
            Item::Folder => fs::create_dir_all(path)?,
            Item::File { base64, executable } => {
                let bytes = BASE64_STANDARD.decode(base64).map_err(io::Error::other)?;
                os::create(&path, if *executable { 0o755 } else { 0o644 })?.write_all(&bytes)?;
            }
            Item::Link(_) => {}
        }
    }
    // Links come when every folder is there, so nothing is ever written through one.
    for (path, item) in items {
        if let Item::Link(target) = item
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
