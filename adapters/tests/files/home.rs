use std::os::unix::fs::PermissionsExt;

use onbook_protocol::TenantId;

use super::*;

const COPIES: &str = "home/tenants/default/plugins";

impl Site {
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
async fn a_copy_holds_the_whole_plugin_and_outlives_its_source() {
    let site = Site::with_plugin("", &[("p/bin/run", "run"), ("p/.git/HEAD", ""), ("secret", "")]);
    fs::set_permissions(site.path("p/bin/run"), PermissionsExt::from_mode(0o755)).unwrap();
    site.link("p/lib/run", site.path("p/bin/run"));
    site.link("p/out", "../secret");
    site.fifo("p/pipe");
    let plugin = site.plugin().await;
    let copy = format!("{COPIES}/{}", site.keep(&plugin).await.unwrap().unwrap());
    fs::remove_dir_all(site.path("p")).unwrap();

    assert_eq!(site.names_in(&copy), ["bin", "kimi.plugin.json", "lib"]);
    assert_eq!(fs::read_to_string(site.path(&copy).join("lib/run")).unwrap(), "run");
    assert_eq!(site.read(&copy).await.unwrap().unwrap().content, plugin.content);
}

#[tokio::test]
async fn discarding_deletes_that_copy_and_nothing_else() {
    let site = Site::with_plugin("", &[]);
    let plugin = site.plugin().await;
    let first = site.keep(&plugin).await.unwrap().unwrap();
    let second = site.keep(&plugin).await.unwrap().unwrap();
    for name in [&first, &first, "", ".", "..", "../plugins", site.path("p").to_str().unwrap()] {
        site.disk.discard_plugin(&TenantId::default(), name).await;
    }
    assert_eq!(site.names_in(COPIES), [second]);
    assert_eq!(site.plugin().await, plugin);
}

#[tokio::test]
async fn a_source_that_changed_since_it_was_read_leaves_no_copy() {
    let site = Site::with_plugin("", &[("p/a", "1")]);
    let plugin = site.plugin().await;
    site.write("p/a", "2");
    let refusal = (ErrorCode::FileUnavailable, "p changed while it was read; try again".into());
    assert_eq!(site.refusal(site.keep(&plugin).await), refusal);
    assert_eq!(site.names_in(COPIES), [""; 0]);
}

#[tokio::test]
async fn a_home_inside_the_source_is_no_part_of_the_plugin() {
    for home in ["p/home", "p"] {
        let mut site = Site::with_plugin("", &[]);
        site.disk = Disk::new(Some(site.path(home)), Limits::default());
        let plugin = site.plugin().await;
        for _ in 0..2 {
            let copy = site.keep(&plugin).await.unwrap().unwrap();
            let copy = format!("{home}/tenants/default/plugins/{copy}");
            assert_eq!(site.names_in(&copy), ["kimi.plugin.json"]);
        }
        assert_eq!(site.plugin().await, plugin);
    }
}

#[tokio::test]
async fn a_home_that_cannot_be_written_is_named() {
    let site = Site::with_plugin("", &[("home", "a file")]);
    let (code, message) = site.refusal(site.keep(&site.plugin().await).await);
    assert_eq!(code, ErrorCode::FileUnavailable);
    assert!(message.starts_with("cannot write to the home home: "), "{message}");
}

#[tokio::test]
async fn without_a_home_nothing_is_kept_or_read() {
    let mut site = Site::with_plugin("", &[]);
    site.disk = Disk::new(None, Limits::default());
    assert_eq!(site.keep(&site.plugin().await).await, Ok(None));
    assert_eq!(site.disk.read_tenant(&TenantId::default()).await, Ok(None));
}

#[tokio::test]
async fn a_tenant_has_its_own_files_and_no_others() {
    let site = Site::new(&[
        ("home/tenants/acme/system.md", "Be brief.\r\n"),
        ("home/tenants/acme/agents/a.md", &definition("a")),
        ("dotfiles/s/SKILL.md", &definition("s")),
    ]);
    site.link("home/tenants/acme/skills", site.path("dotfiles"));
    let library = site.disk.read_tenant(&"acme".parse().unwrap()).await.unwrap().unwrap();
    assert_eq!(library.instructions.as_deref(), Some("Be brief."));
    assert_eq!(skills(&library), ["s skills/s/SKILL.md"]);
    assert_eq!(profiles(&library), ["a"]);
    assert_eq!(site.disk.read_tenant(&TenantId::default()).await, Ok(Some(Library::default())));
}

#[tokio::test]
async fn an_unreadable_system_file_is_an_error() {
    let site = Site::new(&[]);
    site.write("home/tenants/default/SYSTEM.md", b"caf\xe9");
    let library = site.disk.read_tenant(&TenantId::default()).await.unwrap().unwrap();
    assert_eq!(findings(&library), ["error file-encoding SYSTEM.md"]);
}

#[tokio::test]
async fn only_a_default_workspace_is_created_on_first_use() {
    let site = Site::new(&[]);
    let (default, other) = (site.path("home/tenants/acme/workspace"), site.path("workspace"));
    assert_eq!(site.disk.check_cwd(&default, Some(&default)).await, Ok(()));
    let refusal = site.refusal(site.disk.check_cwd(&other, Some(&other)).await);
    assert_eq!(refusal.0, ErrorCode::InvalidInput);
}

#[tokio::test]
async fn a_private_file_is_neither_packed_with_skills_nor_read_for_a_revert() {
    let skill = "home/tenants/acme/skills/one/SKILL.md";
    let mut site = Site::new(&[("home/keys", ""), (skill, &crate::definition("one"))]);
    let (keys, tenant) = (site.path("home/keys"), "acme".parse().unwrap());
    site.link("home/tenants/acme/skills/linked", &keys);
    site.disk = site.disk.avoiding(std::slice::from_ref(&keys));

    let library = site.disk.read_tenant(&tenant).await.unwrap().unwrap();
    let parcel = site.disk.bundles().unwrap().pack_skills(&tenant, &library).await.unwrap().0;
    assert!(parcel.contains("skills/one/SKILL.md") && !parcel.contains("linked"), "{parcel}");
    let refusal = site.refusal(site.disk.read_blob(&site.root, &keys).await);
    assert_eq!(refusal.1, "home/keys is a file that the host keeps private");
}
