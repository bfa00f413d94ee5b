//! A client that changes plugins. Each plugin version has a unique marker, such as `@kit7`.

use std::{collections::BTreeSet, fs};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    connection::{Connection, RequestResult},
    harness::Harness,
};
use crate::support::{markers::TENANT, program::column};

const PLUGINS: [&str; 2] = ["kit", "style"];

#[derive(Clone, Copy)]
pub struct Admin<'a>(pub &'a Harness);

impl Admin<'_> {
    pub async fn random_action(self, connection: &Connection, random: &mut Rng) -> RequestResult {
        let id = PLUGINS[random.usize(..PLUGINS.len())];
        let is_installed = self.0.plugins.borrow().state().iter().any(|it| it.starts_with(id));
        if is_installed && random.u8(..3) == 0 {
            self.remove(connection, id).await
        } else {
            self.install(connection, id, random.usize(..200)).await
        }
    }

    pub async fn install(self, connection: &Connection, id: &str, words: usize) -> RequestResult {
        let marker = self.0.next_marker(id);
        let text = format!("@{marker} {}", "and so on ".repeat(words));
        let manifest = json!({"name": id, "version": marker, "systemPrompt": text}).to_string();
        let file = self.0.program.files.write(format!("plugins/{id}/kimi.plugin.json"), manifest);
        let params = json!({"source": file.parent()});
        self.change(connection, "_onbook/plugin/install", params, id, Some(marker)).await
    }

    pub async fn remove(self, connection: &Connection, id: &str) -> RequestResult {
        self.change(connection, "_onbook/plugin/remove", json!({"id": id}), id, None).await
    }

    /// Checks the installed plugins against the expected state, and that their files exist.
    pub async fn check_state(self, connection: &Connection) -> RequestResult {
        let list = connection.call("_onbook/plugin/list", json!({})).await?;
        let found: BTreeSet<String> =
            column(&list["plugins"], "version").into_iter().map(Into::into).collect();
        let folder = self.0.program.files.path(TENANT).join("plugins");
        for marker in &found {
            let mut copies = fs::read_dir(&folder).unwrap().map(|copy| copy.unwrap());
            let is_kept = copies.any(|copy| {
                let manifest = fs::read_to_string(copy.path().join("kimi.plugin.json"));
                let is_staged = copy.file_name().to_string_lossy().starts_with('.');
                !is_staged && manifest.is_ok_and(|it| it.contains(&format!("@{marker} ")))
            });
            assert!(is_kept, "the files of {marker} are gone");
        }
        self.0.plugins.borrow_mut().observe(found);
        Ok(())
    }

    async fn change(
        self,
        connection: &Connection,
        method: &'static str,
        params: Value,
        id: &str,
        marker: Option<String>,
    ) -> RequestResult {
        let mut next = self.0.plugins.borrow().state().clone();
        next.retain(|old| !old.starts_with(id));
        next.extend(marker);
        self.0.plugins.borrow_mut().expect([next]);
        let answer = self.0.count(method, connection.call(method, params).await);
        self.0.plugins.borrow_mut().record_result(answer).map(drop)
    }
}
