//! The built-in tools that read, change and search files.

#![cfg(unix)]

mod changing;
mod confinement;
mod editor;
mod reading;
mod restoring;
mod searching;

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use onbook::{Limits, Session, SessionOptions, ToolEnd};
use serde_json::{Value, json};

use crate::support::env::TestEnv;

/// A session, and the project that it works in.
struct Fixture {
    env: TestEnv,
    session: Session,
}

impl Fixture {
    async fn new() -> Self {
        Self::of(TestEnv::start().await).await
    }

    async fn of(env: TestEnv) -> Self {
        Self { session: env.session().await, env }
    }

    async fn with_result_bytes(bytes: usize) -> Self {
        let env = TestEnv::with(move |builder| {
            let mut limits = Limits::default();
            limits.tool_result_bytes = bytes;
            builder.limits(limits)
        });
        Self::of(env.await).await
    }

    /// Switches to a new session whose working directory is `cwd`.
    async fn move_to(&mut self, cwd: impl AsRef<Path>) {
        self.session = self.env.create(SessionOptions::new(self.path(cwd))).await;
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.env.files.project().join(path)
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        self.env.files.write(self.path(path), content);
    }

    fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.path(path)).unwrap();
    }

    fn fifo(&self, path: &str) {
        assert!(Command::new("mkfifo").arg(self.path(path)).status().unwrap().success());
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn bytes(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap()
    }

    /// Everything in the project, with its permissions and its bytes.
    fn snapshot(&self) -> Vec<(PathBuf, u32, Option<Vec<u8>>)> {
        let mut found = Vec::new();
        let mut pending = vec![self.path("")];
        while let Some(path) = pending.pop() {
            let metadata = fs::symlink_metadata(&path).unwrap();
            if metadata.is_dir() {
                pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            }
            let bytes = metadata.is_file().then(|| fs::read(&path).unwrap());
            found.push((path, metadata.permissions().mode(), bytes));
        }
        found.sort();
        found
    }

    async fn run(&self, tool: &str, arguments: Value) -> ToolEnd {
        self.env.run_tool(&self.session, tool, arguments).await
    }

    async fn ok(&self, tool: &str, arguments: Value) -> String {
        let end = self.run(tool, arguments.clone()).await;
        assert!(!end.is_error, "{tool} {arguments}: {}", end.text);
        end.text
    }

    /// Asserts that a call fails with a message containing `words`, and changes nothing.
    async fn assert_fails(&self, tool: &str, arguments: Value, words: &str) {
        let before = self.snapshot();
        let end = self.run(tool, arguments).await;
        assert!(end.is_error && end.text.contains(words), "{tool}, expecting {words:?}: {end:?}");
        assert!(before == self.snapshot(), "{tool} changed something: {end:?}");
    }

    async fn read(&self, path: impl AsRef<Path>) -> String {
        self.ok("read", json!({ "path": path.as_ref() })).await
    }

    async fn write(&self, path: &str, content: &str) -> String {
        self.ok("write", json!({ "path": path, "content": content })).await
    }

    async fn edit(&self, path: &str, old: &str, new: &str) -> String {
        self.ok("edit", json!({ "path": path, "old": old, "new": new })).await
    }
}

/// Encodes LF text in every supported combination of line ending and encoding.
fn encodings(text: &str) -> Vec<Vec<u8>> {
    let ends = ["\n", "\r\n", "\r"].map(|end| text.replace('\n', end));
    let encoded = ends.into_iter().flat_map(|text| {
        let marked = format!("\u{feff}{text}");
        let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
        [text.into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.into_bytes()]
    });
    encoded.collect()
}

#[tokio::test]
async fn the_file_tool_definitions_stay_small() {
    let fixture = Fixture::new().await;
    let sent = fixture.env.ask(&fixture.session, "Hello").await.json();
    let names = ["read", "write", "edit", "glob", "grep"];
    let tools = sent["tools"].as_array().unwrap().iter();
    let ours = tools.filter(|tool| names.iter().any(|name| tool["function"]["name"] == *name));
    let sizes: Vec<_> = ours.map(|tool| tool.to_string().len()).collect();
    assert!(sizes.len() == 5 && sizes.iter().sum::<usize>() <= 2500, "{sizes:?}");
}
