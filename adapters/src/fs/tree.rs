//! All the files of a plugin: listed within the limits, hashed and copied.

use std::{
    fs::{self, File},
    io::{self, Read},
    iter,
    path::{Path, PathBuf},
};

use onbook_protocol::{Error, ErrorCode, Hash, Limits, Result};
use walkdir::{DirEntry, WalkDir};

use super::{
    boundary::PathBoundary,
    error::{FileError, unavailable},
};

/// A plugin's files. Paths are relative to the plugin and sorted, so a folder comes before its
/// contents.
#[derive(Default)]
pub struct FileTree {
    pub nodes: Vec<(PathBuf, TreeNode)>,
    /// Special files, and links out of the plugin.
    pub left_out: Vec<(PathBuf, FileError)>,
}

pub enum TreeNode {
    Folder,
    File {
        size: u64,
        mode: u32,
    },
    /// A symlink with its final target, relative to the plugin's root.
    Link(PathBuf),
}

impl FileTree {
    /// Lists the files below `root`. This opens none, so a plugin past the limits is refused at
    /// little cost.
    pub fn scan(root: &Path, boundary: &PathBoundary, limits: &Limits) -> Result<Self> {
        let belongs =
            |entry: &DirEntry| entry.file_name() != ".git" && boundary.contains(entry.path());
        let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
        let unreadable = |cause: walkdir::Error| {
            let path = cause.path().unwrap_or(root).to_owned();
            unavailable(
                "read",
                &path,
                &cause.into_io_error().unwrap_or(io::ErrorKind::Other.into()),
            )
        };
        let mut tree = Self::default();
        let mut files = 0;
        let mut folders = 0;
        let mut bytes = 0_u64;
        for entry in WalkDir::new(root).min_depth(1).into_iter().filter_entry(belongs) {
            let entry = entry.map_err(unreadable)?;
            let kind = entry.file_type();
            let path = relative(entry.path());
            if kind.is_dir() {
                folders += 1;
            } else {
                files += 1;
            }
            let node = if kind.is_dir() {
                Ok(TreeNode::Folder)
            } else if kind.is_file() {
                let metadata = entry.metadata().map_err(unreadable)?;
                bytes = bytes.saturating_add(metadata.len());
                Ok(TreeNode::File { size: metadata.len(), mode: os::mode(&metadata) })
            } else if kind.is_symlink() {
                boundary.resolve(root, &path).map(|target| TreeNode::Link(relative(&target)))
            } else {
                Err(FileError::NotRegular)
            };
            match node {
                Ok(node) => tree.nodes.push((path, node)),
                Err(error) => tree.left_out.push((path, error)),
            }
            let error = if files.max(folders) > limits.plugin_files {
                FileError::OverLimit("plugin_files", limits.plugin_files)
            } else if bytes > limits.plugin_bytes as u64 {
                FileError::OverLimit("plugin_bytes", limits.plugin_bytes)
            } else {
                continue;
            };
            return Err(Error::new(
                ErrorCode::LimitExceeded,
                format!("{} {error}", root.display()),
            ));
        }
        tree.nodes.sort_by(|one, other| one.0.cmp(&other.0));
        tree.left_out.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(tree)
    }

    /// Hashes the paths, bytes and executable bits of these files as they are under `root`.
    pub fn hash(&self, root: &Path) -> Result<Hash> {
        let mut all = blake3::Hasher::new();
        for (path, node) in &self.nodes {
            let (kind, content) = match node {
                TreeNode::Folder => continue,
                TreeNode::Link(target) => (b'l', hash_path(target)),
                TreeNode::File { size, mode } => {
                    let file = root.join(path);
                    let content = hash_file(&file, *size);
                    let content = content.map_err(|cause| unavailable("read", &file, &cause))?;
                    (if mode & 0o100 == 0 { b'f' } else { b'x' }, content)
                }
            };
            all.update(hash_path(path).as_bytes()).update(&[kind]).update(content.as_bytes());
        }
        Ok(all.finalize().into())
    }

    pub fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        for (path, node) in &self.nodes {
            match node {
                TreeNode::Folder => fs::create_dir(to.join(path))?,
                TreeNode::File { size, mode } => {
                    let mut source = File::open(from.join(path))?.take(*size);
                    io::copy(&mut source, &mut os::create(&to.join(path), *mode)?)?;
                }
                TreeNode::Link(target) => link_within(to, path, target, from)?,
            }
        }
        Ok(())
    }
}

/// Makes a relative link, so that it stays inside `root`. The `original` folder has its target.
pub fn link_within(root: &Path, path: &Path, target: &Path, original: &Path) -> io::Result<()> {
    let up = iter::repeat_n("..", path.components().count() - 1);
    let up: PathBuf = iter::once(".").chain(up).collect();
    os::link(&up.join(target), &root.join(path), &original.join(target))
}

fn hash_file(file: &Path, size: u64) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(File::open(file)?.take(size))?.finalize())
}

/// Hashes a path, with the same result whichever separator the system uses.
fn hash_path(path: &Path) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for part in path {
        hasher.update(part.as_encoded_bytes()).update(b"/");
    }
    hasher.finalize()
}

#[cfg(unix)]
pub mod os {
    use std::{
        fs::{File, Metadata},
        io,
        os::unix::fs::{MetadataExt, OpenOptionsExt, symlink},
        path::Path,
    };

    pub fn mode(metadata: &Metadata) -> u32 {
        metadata.mode() & 0o777
    }

    pub fn create(path: &Path, mode: u32) -> io::Result<File> {
        File::options().write(true).create_new(true).mode(mode | 0o600).open(path)
    }

    pub fn link(target: &Path, link: &Path, _original: &Path) -> io::Result<()> {
        symlink(target, link)
    }
}

#[cfg(windows)]
pub mod os {
    use std::{
        fs::{File, Metadata},
        io,
        os::windows::fs::{symlink_dir, symlink_file},
        path::Path,
    };

    pub fn mode(_: &Metadata) -> u32 {
        0
    }

    pub fn create(path: &Path, _mode: u32) -> io::Result<File> {
        File::create_new(path)
    }

    pub fn link(target: &Path, link: &Path, original: &Path) -> io::Result<()> {
        if original.is_dir() { symlink_dir(target, link) } else { symlink_file(target, link) }
    }
}
