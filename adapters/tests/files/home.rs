use std::os::unix::fs::PermissionsExt;

use onbook_protocol::TenantId;

use super::*;

const COPIES: &str = "home/tenants/default/plugins";

impl Fixture {
    async fn keep(&self, plugin: &Plugin) -> Result<Option<String>> {
        self.disk.keep_plugin(&TenantId::default(), plugin).await
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

#[tokio::test]
async fn an_installed_copy_is_complete_and_independent_of_its_source() {
    let fixture =
        Fixture::with_plugin("", &[("p/bin/run", "run"), ("p/.git/HEAD", ""), ("secret", "")]);
    fs::set_permissions(fixture.path("p/bin/run"), PermissionsExt::from_mode(0o755)).unwrap();
    fixture.link("p/lib/run", fixture.path("p/bin/run"));
    fixture.link("p/out", "../secret");
    fixture.fifo("p/pipe");
    let plugin = fixture.plugin().await;
    let copy = format!("{COPIES}/{}", fixture.keep(&plugin).await.unwrap().unwrap());
    fs::remove_dir_all(fixture.path("p")).unwrap();

    assert_eq!(fixture.names_in(&copy), ["bin", "kimi.plugin.json", "lib"]);
    assert_eq!(fs::read_to_string(fixture.path(&copy).join("lib/run")).unwrap(), "run");
    assert_eq!(fixture.read(&copy).await.unwrap().unwrap().content, plugin.content);
}

#[tokio::test]
async fn discard_deletes_only_the_named_copy() {
    let fixture = Fixture::with_plugin("", &[]);
    let plugin = fixture.plugin().await;
    let first = fixture.keep(&plugin).await.unwrap().unwrap();
    let second = fixture.keep(&plugin).await.unwrap().unwrap();
    for name in [&first, &first, "", ".", "..", "../plugins", fixture.path("p").to_str().unwrap()] {
        fixture.disk.discard_plugin(&TenantId::default(), name).await;
    }
    assert_eq!(fixture.names_in(COPIES), [second]);
    assert_eq!(fixture.plugin().await, plugin);
}

#[tokio::test]
async fn a_source_that_changed_since_it_was_read_leaves_no_copy() {
    let fixture = Fixture::with_plugin("", &[("p/a", "1")]);
    let plugin = fixture.plugin().await;
    fixture.write("p/a", "2");
    let refusal = (ErrorCode::FileUnavailable, "p changed while it was read; try again".into());
    assert_eq!(fixture.error_of(fixture.keep(&plugin).await), refusal);
    assert_eq!(fixture.names_in(COPIES), [""; 0]);
}

#[tokio::test]
async fn a_home_inside_the_source_folder_is_not_copied() {
    for home in ["p/home", "p"] {
        let mut fixture = Fixture::with_plugin("", &[]);
        fixture.disk = Disk::new(Some(fixture.path(home)), Limits::default());
        let plugin = fixture.plugin().await;
        for _ in 0..2 {
            let copy = fixture.keep(&plugin).await.unwrap().unwrap();
            let copy = format!("{home}/tenants/default/plugins/{copy}");
            assert_eq!(fixture.names_in(&copy), ["kimi.plugin.json"]);
        }
        assert_eq!(fixture.plugin().await, plugin);
    }
}

#[tokio::test]
async fn a_home_that_cannot_be_written_is_reported() {
    let fixture = Fixture::with_plugin("", &[("home", "a file")]);
    let (code, message) = fixture.error_of(fixture.keep(&fixture.plugin().await).await);
    assert_eq!(code, ErrorCode::FileUnavailable);
    assert!(message.starts_with("cannot write to the home home: "), "{message}");
}

#[tokio::test]
async fn without_a_home_plugins_are_not_copied_and_tenant_files_are_not_read() {
    let mut fixture = Fixture::with_plugin("", &[]);
    fixture.disk = Disk::new(None, Limits::default());
    assert_eq!(fixture.keep(&fixture.plugin().await).await, Ok(None));
    assert_eq!(fixture.disk.read_tenant(&TenantId::default()).await, Ok(None));
}

#[tokio::test]
async fn a_tenant_reads_only_its_own_files() {
    let fixture = Fixture::new(&[
        ("home/tenants/acme/system.md", "Be brief.\r\n"),
        ("home/tenants/acme/agents/a.md", &definition("a")),
        ("dotfiles/s/SKILL.md", &definition("s")),
    ]);
    fixture.link("home/tenants/acme/skills", fixture.path("dotfiles"));
    let library = fixture.disk.read_tenant(&"acme".parse().unwrap()).await.unwrap().unwrap();
    assert_eq!(library.instructions.as_deref(), Some("Be brief."));
    assert_eq!(skills(&library), ["s skills/s/SKILL.md"]);
    assert_eq!(profiles(&library), ["a"]);
    assert_eq!(fixture.disk.read_tenant(&TenantId::default()).await, Ok(Some(Library::default())));
}

#[tokio::test]
async fn an_unreadable_system_file_is_an_error() {
    let fixture = Fixture::new(&[]);
    fixture.write("home/tenants/default/SYSTEM.md", b"caf\xe9");
    let library = fixture.disk.read_tenant(&TenantId::default()).await.unwrap().unwrap();
    assert_eq!(diagnostics(&library), ["error file-encoding SYSTEM.md"]);
}

#[tokio::test]
async fn only_a_default_workspace_is_created_on_first_use() {
    let fixture = Fixture::new(&[]);
    let default = fixture.path("home/tenants/acme/workspace");
    let other = fixture.path("workspace");
    assert_eq!(fixture.disk.check_cwd(&default, Some(&default)).await, Ok(()));
    let refusal = fixture.error_of(fixture.disk.check_cwd(&other, Some(&other)).await);
    assert_eq!(refusal.0, ErrorCode::InvalidInput);
}

#[tokio::test]
async fn a_private_file_is_neither_packed_with_skills_nor_read_for_a_revert() {
    let skill = "home/tenants/acme/skills/one/SKILL.md";
    let mut fixture = Fixture::new(&[("home/keys", ""), (skill, &crate::definition("one"))]);
    let keys = fixture.path("home/keys");
    let tenant = "acme".parse().unwrap();
    fixture.link("home/tenants/acme/skills/linked", &keys);
    fixture.disk = fixture.disk.avoiding(std::slice::from_ref(&keys));

    let library = fixture.disk.read_tenant(&tenant).await.unwrap().unwrap();
    let bundle =
        fixture.disk.bundles().unwrap().pack_skills(&tenant, &library).await.unwrap().bundle.0;
    assert!(bundle.contains("skills/one/SKILL.md") && !bundle.contains("linked"), "{bundle}");
    let refusal = fixture.error_of(fixture.disk.read_blob(&fixture.root, &keys).await);
    assert_eq!(refusal.1, "home/keys is a file that the host keeps private");
}
