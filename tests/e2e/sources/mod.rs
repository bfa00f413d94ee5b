//! Installing from zip files and git repositories, and the commands for plugin authors.

mod archives;
mod maintenance;
mod marketplaces;
#[cfg(feature = "cli")]
mod program;
mod remotes;
mod repositories;
pub mod server;

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use flate2::{Compression, write::DeflateEncoder};
use onbook::{ChangeKind, ErrorCode, Limits, Tenant};
use rawzip::{CompressionMethod, ZipArchiveWriter, path::EntryPath};

use crate::support::{env::TestEnv, scratch::ScratchDir};

const FILE: u32 = 0o100_644;
const PROGRAM: u32 = 0o100_755;
const LINK: u32 = 0o120_777;
const MANIFEST: &str = "kimi.plugin.json";
const SKILL: &str = "---\nname: greet\ndescription: Greets\n---\nSay hello.\n";

/// A name, a mode and the content.
type Entry<'a> = (&'a str, u32, &'a str);

fn manifest(instructions: &str) -> String {
    format!(r#"{{"name": "p", "systemPrompt": "{instructions}"}}"#)
}

fn zip(entries: &[Entry]) -> Vec<u8> {
    let mut archive = ZipArchiveWriter::new(Vec::new());
    for (name, mode, content) in entries {
        let file = archive.new_file(EntryPath::verbatim(name.as_bytes())).unix_permissions(*mode);
        let (mut entry, config) =
            file.compression_method(CompressionMethod::DEFLATE).start().unwrap();
        let mut writer = config.wrap(DeflateEncoder::new(&mut entry, Compression::fast()));
        writer.write_all(content.as_bytes()).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}

/// A repository whose first branch is `main`.
pub struct Repo(PathBuf);

impl Repo {
    pub fn new(files: &ScratchDir, path: &str, entries: &[Entry]) -> Self {
        let repo = Self(files.path(path));
        fs::create_dir_all(&repo.0).unwrap();
        repo.git("init -b main");
        repo.commit(entries);
        repo
    }

    /// On `main` the instructions are MAIN at the root and SUB in `sub/folder`. On `feature/x` both
    /// are FEATURE.
    fn standard(files: &ScratchDir, path: &str) -> Self {
        let inner = "sub/folder/kimi.plugin.json";
        let [main, sub, feature] = ["MAIN", "SUB", "FEATURE"].map(manifest);
        let repo = Self::new(files, path, &[(MANIFEST, FILE, &feature), (inner, FILE, &feature)]);
        repo.git("branch feature/x");
        repo.commit(&[(MANIFEST, FILE, &main), (inner, FILE, &sub)]);
        repo
    }

    fn commit(&self, entries: &[Entry]) {
        for (name, mode, content) in entries {
            let path = self.0.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if *mode == LINK {
                std::os::unix::fs::symlink(content, path).unwrap();
            } else {
                fs::write(&path, content).unwrap();
                fs::set_permissions(path, PermissionsExt::from_mode(*mode)).unwrap();
            }
        }
        self.git("add .");
        self.git("commit -m change");
    }

    fn git(&self, line: &str) -> String {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&self.0);
        git.args(["-c", "user.name=A", "-c", "user.email=a@example.com"]).args(line.split(' '));
        let output = git.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn url(&self, end: &str) -> String {
        format!("file://{}{end}", self.0.display())
    }
}

impl TestEnv {
    /// Starts a runtime that limits plugins to 5 files and 2,000 bytes.
    async fn with_small_limits() -> Self {
        let mut limits = Limits::default();
        limits.plugin_files = 5;
        limits.plugin_bytes = 2_000;
        Self::with(move |builder| builder.limits(limits.clone())).await
    }

    async fn set_workspace(&self, folder: &str) -> Tenant {
        self.runtime.tenant("default").workspace(self.files.path(folder)).open().await.unwrap()
    }

    /// Installs `source`, and returns the instructions of all plugins.
    async fn install_instructions(&self, source: impl AsRef<Path>) -> String {
        self.tenant.plugins().install(source).await.unwrap();
        let texts = self.tenant.plugins().instructions().await.unwrap();
        texts.into_iter().map(|(_, text)| text).collect()
    }

    async fn install_kind(&self, source: impl AsRef<Path>) -> ChangeKind {
        self.tenant.plugins().install(source).await.unwrap().kind
    }

    /// Asserts that an install fails with `code` and a message containing `words`, and changes
    /// nothing.
    async fn assert_install_fails(
        &self,
        source: impl AsRef<Path>,
        code: ErrorCode,
        words: &str,
    ) -> String {
        let state = async || (self.tenant.plugins().list().await.unwrap(), self.plugin_copies());
        let before = state().await;
        let error = self.tenant.plugins().install(source).await.unwrap_err();
        let message = error.to_string();
        assert!(error.code() == code && message.contains(words), "{words}: {error:?}");
        assert!(!message.contains("staging"), "{message}");
        assert_eq!(state().await, before);
        message
    }

    async fn plugin_ids(&self) -> Vec<String> {
        let list = self.tenant.plugins().list().await.unwrap();
        list.plugins.iter().map(|plugin| plugin.id.to_string()).collect()
    }

    /// The entries of the tenant's plugins folder, sorted.
    fn plugin_copies(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.files.path("home/tenants/default/plugins"));
        let mut copies: Vec<_> =
            entries.into_iter().flatten().map(|it| it.unwrap().path()).collect();
        copies.sort();
        copies
    }

    /// The files of the only installed copy, with suffixes as in `ls -F`.
    fn copied_files(&self) -> Vec<String> {
        let [copy] = &self.plugin_copies()[..] else { panic!("{:?}", self.plugin_copies()) };
        let describe = |entry: std::io::Result<fs::DirEntry>| {
            let entry = entry.unwrap();
            let mark = match entry.metadata().unwrap() {
                it if it.is_dir() => "/",
                it if it.is_symlink() => "@",
                it if it.permissions().mode() & 0o100 != 0 => "*",
                _ => "",
            };
            format!("{}{mark}", entry.file_name().display())
        };
        let mut names: Vec<_> = fs::read_dir(copy).unwrap().map(describe).collect();
        names.sort();
        names
    }
}
