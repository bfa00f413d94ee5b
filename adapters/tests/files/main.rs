//! Tests of the `Disk` adapter: reading plugins, tenant files and projects.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod definitions;
mod formats;
mod home;
mod hooks_and_servers;
mod imports;
mod plugins;
mod projects;
mod text;

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use onbook_actors::ports::Files;
use onbook_adapters::Disk;
use onbook_protocol::{Error, ErrorCode, Library, Limits, Plugin, Result};
use tempfile::TempDir;

const MANIFEST: &str = "p/kimi.plugin.json";
const KIMI: &str = "kimi.plugin.json";
const CLAUDE: &str = ".claude-plugin/plugin.json";
const CODEX: &str = ".codex-plugin/plugin.json";
const GEMINI: &str = "gemini-extension.json";

/// A scratch folder with the home in `home/` and, if there is one, a plugin in `p/`.
struct Fixture {
    root: PathBuf,
    disk: Disk,
    _folder: TempDir,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let disk = Disk::new(Some(root.join("home")), Limits::default());
        let fixture = Self { root, disk, _folder: folder };
        for (path, text) in files {
            fixture.write(path, text);
        }
        fixture
    }

    /// Writes a Kimi plugin. `fields` are added to its manifest after the name.
    fn with_plugin(fields: &str, files: &[(&str, &str)]) -> Self {
        let fixture = Self::new(files);
        let comma = if fields.is_empty() { "" } else { "," };
        fixture.write(MANIFEST, format!(r#"{{"name": "p"{comma} {fields}}}"#));
        fixture
    }

    /// A plugin with this manifest and these files, all below `p/`.
    fn in_format(manifest: &str, fields: &str, files: &[(&str, &str)]) -> Self {
        let fixture = Self::new(&[]);
        let comma = if fields.is_empty() { "" } else { "," };
        fixture.write(&format!("p/{manifest}"), format!(r#"{{"name": "p"{comma} {fields}}}"#));
        for (path, text) in files {
            fixture.write(&format!("p/{path}"), text);
        }
        fixture
    }

    fn limit(&mut self, change: impl FnOnce(&mut Limits)) {
        let mut limits = Limits::default();
        change(&mut limits);
        self.disk = Disk::new(Some(self.path("home")), limits);
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    fn create_parents(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.create_parents(path), bytes).unwrap();
    }

    fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.create_parents(path)).unwrap();
    }

    fn fifo(&self, path: &str) {
        assert!(Command::new("mkfifo").arg(self.create_parents(path)).status().unwrap().success());
    }

    async fn read(&self, source: &str) -> Result<Option<Plugin>> {
        self.disk.read_plugin(&self.path(source), None, None).await
    }

    async fn plugin(&self) -> Plugin {
        self.read("p").await.unwrap().unwrap()
    }

    /// Returns the error's code and its message, with paths relative to the scratch folder.
    fn error_of<T>(&self, result: Result<T>) -> (ErrorCode, String) {
        let error: Error = result.err().expect("expected an error");
        (error.code(), error.to_string().replace(&format!("{}/", self.root.display()), ""))
    }
}

fn definition(name: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}\n---\nBe {name}.\n")
}

fn skills(library: &Library) -> Vec<String> {
    library.skills.iter().map(|skill| format!("{} {}", skill.name, skill.file.display())).collect()
}

fn profiles(library: &Library) -> Vec<&str> {
    library.profiles.iter().map(|profile| profile.name.as_str()).collect()
}

fn diagnostics(library: &Library) -> Vec<String> {
    library.diagnostics.iter().map(|d| format!("{} {} {}", d.severity, d.code, d.file)).collect()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}
