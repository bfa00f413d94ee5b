//! The paths that the file tools may access.

use std::fs;

use serde_json::json;

use super::Fixture;
use crate::support::env::TestEnv;

const OUTSIDE: &str = "does not lead to a place in the working directory";
const PRIVATE: &str = "is private to the host";

impl Fixture {
    async fn assert_changes_fail(&self, path: &str, words: &str) {
        self.assert_fails("write", json!({ "path": path, "content": "x" }), words).await;
        self.assert_fails("edit", json!({ "path": path, "old": "secret", "new": "x" }), words)
            .await;
    }

    async fn assert_all_tools_fail(&self, path: &str, words: &str) {
        self.assert_changes_fail(path, words).await;
        self.assert_fails("read", json!({ "path": path }), words).await;
        self.assert_fails("grep", json!({ "path": path, "pattern": "" }), words).await;
        self.assert_fails("glob", json!({ "pattern": format!("{path}/*") }), words).await;
    }

    /// The files that `glob` lists, and those in which `grep` finds a secret.
    async fn search_results(&self) -> [String; 2] {
        let grep = json!({ "pattern": "secret", "files_only": true });
        [self.ok("glob", json!({ "pattern": "**" })).await, self.ok("grep", grep).await]
    }
}

#[tokio::test]
async fn no_path_or_link_leads_outside() {
    let fixture = Fixture::new().await;
    let secret = fixture.env.files.write("project-next-door/secret", "secret");
    fixture.put("open", "no secret");
    fixture.link("file", &secret);
    fixture.link("folder", "../project-next-door");
    fixture.link("dangling", "../project-next-door/new");
    fixture.link("loop", "loop");
    let absolute = secret.to_str().unwrap();
    let paths = ["../project-next-door/secret", absolute, "file", "folder/secret", "dangling"];
    for path in paths.into_iter().chain(["folder/new", "gone/../../new", "loop", "~/new"]) {
        fixture.assert_all_tools_fail(path, OUTSIDE).await;
    }
    assert_eq!(fixture.search_results().await, ["open", "open"]);
    assert_eq!(fs::read_dir(secret.parent().unwrap()).unwrap().count(), 1);
    assert_eq!(fs::read(secret).unwrap(), b"secret");
}

#[tokio::test]
async fn absolute_paths_and_links_work_while_they_stay_inside() {
    let mut fixture = Fixture::new().await;
    fixture.put("src/a", "0");
    fixture.link("absolute", fixture.path("src/a"));
    fixture.link("folder", "src");
    fixture.link("../alias", "project");
    fixture.move_to("../alias").await;
    let whole = ["src/a", "../alias/src/a"].map(|path| fixture.path(path).display().to_string());
    let paths = ["absolute", "folder/a", "../project/./src/a", &whole[0], &whole[1]];
    for (count, path) in paths.into_iter().enumerate() {
        assert_eq!(fixture.read(path).await, format!("1\t{count}"));
        fixture.write(path, &(count + 1).to_string()).await;
    }
    assert_eq!(fixture.bytes("src/a"), b"5");
    assert_eq!(fixture.ok("glob", json!({ "pattern": "*" })).await, "absolute\nsrc/a");
}

#[tokio::test]
async fn the_hosts_own_files_stay_private_inside_the_working_directory() {
    let mut env = TestEnv::start().await;
    let keys = env.files.write("home/keys.toml", "secret");
    env.restart_with(move |builder| builder.private(&keys)).await;
    let mut fixture = Fixture::of(env).await;
    fixture.put("../home/tenants/other/skills/a", "secret");
    fixture.put("../home/tenants/default/workspace/a", "secret");
    fixture.put("../home/open", "no secret");
    fixture.link("../home/link", "keys.toml");
    fixture.move_to("../home").await;
    let tenants = ["tenants/other/skills/a", "tenants/default/workspace/a", "tenants/new"];
    for path in tenants.into_iter().chain(["keys.toml", "link", "onbook.db", "onbook.db-wal"]) {
        fixture.assert_all_tools_fail(path, PRIVATE).await;
    }
    assert_eq!(fixture.search_results().await, ["open", "open"]);
    assert_eq!(fixture.read(".").await, ". is a folder. Entries: 2\nlink\nopen");

    fixture.move_to("../home/tenants/default/workspace").await;
    fixture.write("b", "mine").await;
    assert_eq!(fixture.search_results().await, ["a\nb", "a"]);
}

#[tokio::test]
async fn the_files_of_skills_and_plugins_may_only_be_read() {
    let mut fixture = Fixture::new().await;
    fixture.put("sub/a", "");
    fixture.put("../library/notes", "lent");
    fixture.put("../home/tenants/default/skills/s/notes", "lent");
    fixture.put("../home/tenants/default/plugins/p/notes", "lent");
    fixture.put(".agents/skills/s/notes", "lent");
    fixture.link("../home/tenants/default/skills/linked", fixture.path("../library"));
    fixture.move_to("sub").await;
    let tenants = ["skills/s", "skills/linked", "plugins/p"];
    let tenants = tenants.map(|folder| format!("../../home/tenants/default/{folder}/notes"));
    for path in tenants.iter().map(String::as_str).chain(["../.agents/skills/s/notes"]) {
        assert_eq!(fixture.read(path).await, "1\tlent");
        fixture.assert_changes_fail(path, "may only be read").await;
    }
    let found = fixture.ok("glob", json!({ "pattern": "../.agents/skills/**" })).await;
    assert_eq!(found, fixture.path(".agents/skills/s/notes").to_str().unwrap());
    fixture.assert_all_tools_fail("../../home/tenants/default/SYSTEM.md", OUTSIDE).await;
    fixture.assert_all_tools_fail("../.agents/other", OUTSIDE).await;
}

#[tokio::test]
async fn a_project_skills_symlink_cannot_expose_outside_files() {
    let fixture = Fixture::new().await;
    fixture.put("../outside/secret", "secret");
    fixture.put(".agents/a", "");
    fixture.link(".agents/skills", "../../outside");
    fixture.assert_all_tools_fail(".agents/skills/secret", OUTSIDE).await;
}

#[tokio::test]
async fn a_deleted_working_directory_is_not_recreated() {
    let mut fixture = Fixture::new().await;
    fixture.put("sub/a", "");
    fixture.move_to("sub").await;
    fs::remove_dir_all(fixture.path("sub")).unwrap();
    fixture.assert_all_tools_fail("a", "is gone").await;
}
