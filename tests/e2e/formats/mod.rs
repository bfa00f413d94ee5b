//! Each plugin format, checked by what the model receives.

mod commands;
#[cfg(feature = "cli")]
mod corpus;
#[cfg(feature = "cli")]
mod program;
mod session_start;
mod skills;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{env::TestEnv, scratch::ScratchDir};

const KIMI: &str = "kimi.plugin.json";
const CLAUDE: &str = ".claude-plugin/plugin.json";
const CODEX: &str = ".codex-plugin/plugin.json";
const GEMINI: &str = "gemini-extension.json";

impl ScratchDir {
    /// Writes a plugin, replacing any earlier one. It is named `p` unless `fields` has a name.
    fn write_plugin(&self, manifest: &str, mut fields: Value, files: &[(&str, &str)]) -> PathBuf {
        fields["name"] = json!(fields["name"].as_str().unwrap_or("p"));
        let folder = self.path("plugins").join(fields["name"].as_str().unwrap());
        let _ = std::fs::remove_dir_all(&folder);
        self.write(folder.join(manifest), fields.to_string());
        for (path, text) in files {
            self.write(folder.join(path), text);
        }
        folder
    }
}

impl TestEnv {
    async fn install_plugin(&self, manifest: &str, fields: Value, files: &[(&str, &str)]) {
        self.tenant
            .plugins()
            .install(self.files.write_plugin(manifest, fields, files))
            .await
            .unwrap();
    }

    /// The folders of the installed copies of plugin `p`.
    fn installed_copies(&self) -> Vec<PathBuf> {
        let entries = self.files.path("home/tenants/default/plugins").read_dir().unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("p-")).collect()
    }
}
