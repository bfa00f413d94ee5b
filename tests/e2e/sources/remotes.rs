//! Git repositories on a server.

use std::time::Duration;

use onbook::{
    ErrorCode::{FileUnavailable, Forbidden, PluginInvalid},
    Progress,
};

use super::{
    Repo,
    server::{AUTHORIZATION, GitServer, LOGIN},
};
use crate::support::env::TestEnv;

async fn start() -> (TestEnv, GitServer, GitServer) {
    let env = TestEnv::start().await;
    let repo = Repo::standard(&env.files, "repo");
    (env, GitServer::start(&repo).await, GitServer::start(&repo).await)
}

#[tokio::test]
async fn a_url_may_be_a_web_page_of_the_repository() {
    let (env, server, _) = start().await;
    for (path, text) in [
        ("owner/repo?tab=readme", "MAIN"),
        ("owner/repo#main:sub/folder", "SUB"),
        ("owner/repo/tree/feature/x/sub/folder", "FEATURE"),
        ("owner/repo/tree/main/", "MAIN"),
        ("owner/repo/-/tree/main/sub/folder", "SUB"),
    ] {
        assert_eq!(env.install_instructions(server.url(path)).await, text, "{path}");
    }
    env.assert_install_fails(server.url("owner/repo/tree/no/such"), PluginInvalid, "no such ref")
        .await;
    env.assert_install_fails(server.url("owner/other"), FileUnavailable, "not found").await;
    env.assert_install_fails(server.url("owner/p.zip"), PluginInvalid, "download it first").await;
}

#[tokio::test]
async fn allowed_hosts_apply_to_a_source_and_its_redirects() {
    let (env, first, second) = start().await;
    let allow = async |servers: &[&GitServer]| {
        let hosts = servers.iter().map(|server| server.address.to_string());
        env.runtime.tenant("default").allowed_hosts(hosts).open().await.unwrap()
    };
    let moved = first.url(&format!("to-{}/owner/repo", second.address.port()));
    let words = format!("{} is not among the tenant's allowed_hosts", second.address);
    allow(&[&first]).await;
    for scheme in ["http", "https", "git", "ssh"] {
        env.assert_install_fails(
            format!("{scheme}://{}/o/repo", second.address),
            Forbidden,
            &words,
        )
        .await;
    }
    env.assert_install_fails(&moved, Forbidden, &words).await;
    let other = env.runtime.tenant("other").open().await.unwrap().plugins();
    assert_eq!(other.install(second.url("owner/repo")).await.unwrap_err().code(), Forbidden);
    assert_eq!(*second.state.authorizations.lock(), []);

    allow(&[&first, &second]).await;
    assert_eq!(env.install_instructions(&moved).await, "MAIN");
    let endless = format!("to-{}/", first.address.port()).repeat(6) + "owner/repo";
    env.assert_install_fails(first.url(&endless), FileUnavailable, "redirects more than 5 times")
        .await;

    env.runtime.tenant("default").allow_commands(false).open().await.unwrap();
    env.assert_install_fails(format!("ssh://{}/repo", first.address), Forbidden, "allow_commands")
        .await;
}

#[tokio::test]
async fn credentials_are_sent_only_to_their_own_server() {
    let (env, first, second) = start().await;
    let via = |server: &GitServer, path| format!("to-{}/{path}", server.address.port());
    assert_eq!(
        env.install_instructions(first.url_as(LOGIN, &via(&first, "private/repo"))).await,
        "MAIN"
    );
    assert!(
        first.state.authorizations.lock().iter().all(|it| it.as_deref() == Some(AUTHORIZATION))
    );
    assert_eq!(
        env.install_instructions(first.url_as(LOGIN, &via(&second, "o/repo#:sub/folder"))).await,
        "SUB"
    );
    assert!(second.state.authorizations.lock().iter().all(Option::is_none));

    for (source, code, words) in [
        (first.url("private/repo"), FileUnavailable, "check the URL and its credentials"),
        (first.url_as("s3cret", "private/repo"), FileUnavailable, "credentials"),
        (first.url_as(LOGIN, "private/repo?token=s3cret#no"), PluginInvalid, "no such ref"),
        (first.url_as("ann:s3cret/1", "private/repo"), PluginInvalid, "percent-encode"),
        (first.url_as(LOGIN, "x").replace("://", ":/"), PluginInvalid, "does not exist"),
    ] {
        let message = env.assert_install_fails(source, code, words).await;
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[tokio::test]
async fn a_download_does_not_block_reads_turns_or_other_changes() {
    let (env, server, _) = start().await;
    let plugins = env.tenant.plugins();
    let session = env.session().await;
    let mut steps = Vec::new();
    let installing = plugins.install_with_progress(server.url("slow/repo"), |it| steps.push(it));
    let meanwhile = async {
        server.state.hold.reached().await;
        env.install("other", "OTHER").await;
        assert_eq!(env.plugin_ids().await, ["other"]);
        assert!(env.ask(&session, "Hi").await.system().contains("OTHER"));
        server.state.hold.release();
    };
    tokio::join!(installing, meanwhile).0.unwrap();
    assert_eq!(env.plugin_ids().await, ["other", "p"]);
    assert_eq!(steps[0], Progress::Downloading { bytes: 0 });
    assert!(steps.iter().any(|step| matches!(step, Progress::Downloading { bytes: 1.. })));
}

#[tokio::test]
async fn an_unresponsive_server_hits_the_fetch_timeout() {
    let env = TestEnv::with(|builder| builder.fetch_timeout(Duration::from_millis(500))).await;
    let server = GitServer::start(&Repo::standard(&env.files, "repo")).await;
    env.assert_install_fails(
        server.url("slow/repo"),
        FileUnavailable,
        "did not arrive within 500ms",
    )
    .await;
}
