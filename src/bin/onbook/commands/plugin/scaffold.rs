//! `onbook plugin new`.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{self, Path},
};

use onbook::{Error, ErrorCode, PluginId};
use serde_json::json;

use crate::{error::CliResult, output::Output};

/// The paths and contents of a new plugin's files. `NAME` is replaced with the plugin's name.
const FILES: [(&str, &str); 3] = [
    (
        "kimi.plugin.json",
        r#"{
  "name": "NAME",
  "version": "0.1.0",
  "systemPromptPath": "instructions.md",
  "skills": "skills"
}
"#,
    ),
    ("instructions.md", "Keep answers short, and say which files you changed.\n"),
    (
        "skills/release-notes/SKILL.md",
        "---
name: release-notes
description: Writes release notes. Use it when asked what has changed since the last release.
---
List what users will notice, the most important first, one line each.
",
    ),
];

/// Writes a plugin named for its folder, which must be new or empty.
pub fn create(folder: &Path, output: Output) -> CliResult {
    let folder_name = folder.display();
    let unwritable = |cause: io::Error| {
        let message =
            format!("cannot create a plugin in {folder_name}: {cause}; choose another folder");
        Error::new(ErrorCode::FileUnavailable, message)
    };
    let absolute = path::absolute(folder).map_err(unwritable)?;
    let id: PluginId = absolute.file_name().unwrap_or_default().to_string_lossy().parse()?;
    let is_content =
        |entry: io::Result<fs::DirEntry>| !entry.is_ok_and(|entry| entry.file_name() == ".git");
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.any(is_content)) {
        Err(Error::invalid(format!("{folder_name} is not empty; choose a new or empty folder")))?;
    }
    for (name, text) in FILES {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| File::create_new(&path))
            .and_then(|mut file| file.write_all(text.replace("NAME", id.as_str()).as_bytes()))
            .map_err(unwritable)?;
    }
    output.result(&json!({ "id": id, "folder": absolute.to_string_lossy() }), || {
        [format!("Created plugin {id}. Try it with `onbook plugin install --watch {folder_name}`.")]
    })
}
