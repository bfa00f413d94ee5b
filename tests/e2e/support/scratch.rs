//! A scratch folder with a home, a project and plugin sources.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use tempfile::TempDir;

pub struct ScratchDir {
    root: PathBuf,
    _folder: TempDir,
}

impl ScratchDir {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("project/.git")).unwrap();
        Self { root, _folder: folder }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// The root of an empty repository.
    pub fn project(&self) -> PathBuf {
        self.path("project")
    }

    /// Writes a file such as `project/AGENTS.md` or `home/tenants/default/SYSTEM.md`.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes a marketplace that lists no plugins.
    pub fn marketplace(&self, folder: &str) -> PathBuf {
        self.write(format!("{folder}/.claude-plugin/marketplace.json"), r#"{"plugins": []}"#);
        self.path(folder)
    }

    /// Writes `plugins/NAME`, with these instructions inline.
    pub fn plugin(&self, name: &str, instructions: &str) -> PathBuf {
        let manifest = json!({ "name": name, "systemPrompt": instructions });
        self.write(format!("plugins/{name}/kimi.plugin.json"), manifest.to_string());
        self.path("plugins").join(name)
    }
}
