//! Markers are `@word` tokens in test files. Tests find them in a prompt, and so do not depend on
//! the prompt's wording.

use std::path::PathBuf;

use onbook::{Session, Turn, WarningCode};
use serde_json::json;

use super::{env::warnings, mock::RecordedRequest, scratch::ScratchDir};

/// The markers in `text`, in order, without their `@`.
pub fn markers(text: &str) -> String {
    let marked = text.split_whitespace().filter_map(|word| word.strip_prefix('@'));
    marked.collect::<Vec<_>>().join(" ")
}

impl RecordedRequest {
    /// The markers in the system prompt.
    pub fn markers(&self) -> String {
        markers(&self.system())
    }

    pub fn reminders(&self) -> Vec<String> {
        self.texts().into_iter().filter(|text| text.starts_with("<system-reminder>")).collect()
    }
}

impl ScratchDir {
    /// Writes the plugin `kit`, which adds the markers `skillN textN` to a prompt.
    pub fn test_plugin(&self, version: u32) -> PathBuf {
        let manifest =
            json!({"name": "kit", "systemPrompt": format!("@text{version}"), "skills": "skills"});
        self.write("plugins/kit/kimi.plugin.json", manifest.to_string());
        self.skill("plugins/kit", "lint", &format!("@skill{version}"));
        self.path("plugins/kit")
    }

    pub fn skill(&self, folder: &str, name: &str, description: &str) -> PathBuf {
        let text = format!("---\ndescription: \"{description}\"\n---\n@body");
        self.write(format!("{folder}/skills/{name}/SKILL.md"), text)
    }

    pub fn agent_file(&self, folder: &str, name: &str, template: &str) -> PathBuf {
        let text = format!("---\nname: {name}\ndescription: For tests\n---\n{template}");
        self.write(format!("{folder}/agents/{name}.md"), text)
    }

    pub fn system_md(&self, template: &str) -> PathBuf {
        self.write(format!("{TENANT}/SYSTEM.md"), template)
    }
}

/// The folder of the `default` tenant's files.
pub const TENANT: &str = "home/tenants/default";

/// Runs a turn that must succeed, and returns the codes of its warnings.
pub async fn turn_warning_codes(session: &Session) -> Vec<WarningCode> {
    warning_codes(session.prompt("Go on").await.unwrap()).await
}

pub async fn warning_codes(mut turn: Turn) -> Vec<WarningCode> {
    let warnings = warnings(&mut turn).await;
    turn.finish().await.unwrap();
    warnings.iter().map(|warning| warning.code).collect()
}
