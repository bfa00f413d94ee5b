//! Git repositories on a server.

use std::time::Duration;

use onbook::{
    ErrorCode::{FileUnavailable, Forbidden, PluginInvalid},
    Progress,
};

use super::{
    Repo,
    server::{AUTHORIZATION, LOGIN, Server},
};
use crate::support::world::World;

async fn start() -> (World, Server, Server) {
    let world = World::start().await;
    let repo = Repo::usual(&world.files, "repo");
    (world, Server::start(&repo).await, Server::start(&repo).await)
}

#[tokio::test]
async fn a_url_may_be_a_web_page_of_the_repository() {
    let (world, server, _) = start().await;
    for (path, text) in [
        ("owner/repo?tab=readme", "MAIN"),
        ("owner/repo#main:sub/folder", "SUB"),
        ("owner/repo/tree/feature/x/sub/folder", "FEATURE"),
        ("owner/repo/tree/main/", "MAIN"),
        ("owner/repo/-/tree/main/sub/folder", "SUB"),
    ] {
        assert_eq!(world.take(server.url(path)).await, text, "{path}");
    }
    world.refuses(server.url("owner/repo/tree/no/such"), PluginInvalid, "no such ref").await;
    world.refuses(server.url("owner/other"), FileUnavailable, "not found").await;
    world.refuses(server.url("owner/p.zip"), PluginInvalid, "download it first").await;
}

#[tokio::test]
async fn allowed_hosts_bind_a_source_and_its_redirects() {
    let (world, first, second) = start().await;
    let allow = async |servers: &[&Server]| {
        let hosts = servers.iter().map(|server| server.address.to_string());
        world.runtime.tenant("default").allowed_hosts(hosts).open().await.unwrap()
    };
    let moved = first.url(&format!("to-{}/owner/repo", second.address.port()));
    let words = format!("{} is not among the tenant's allowed_hosts", second.address);
    allow(&[&first]).await;
    for scheme in ["http", "https", "git", "ssh"] {
        world.refuses(format!("{scheme}://{}/o/repo", second.address), Forbidden, &words).await;
    }
    world.refuses(&moved, Forbidden, &words).await;
    let other = world.runtime.tenant("other").open().await.unwrap().plugins();
    assert_eq!(other.install(second.url("owner/repo")).await.unwrap_err().code(), Forbidden);
    assert_eq!(*second.site.heard.lock(), []);

    allow(&[&first, &second]).await;
    assert_eq!(world.take(&moved).await, "MAIN");
    let endless = format!("to-{}/", first.address.port()).repeat(6) + "owner/repo";
    world.refuses(first.url(&endless), FileUnavailable, "redirects more than 5 times").await;

    world.runtime.tenant("default").allow_commands(false).open().await.unwrap();
    world.refuses(format!("ssh://{}/repo", first.address), Forbidden, "allow_commands").await;
}

#[tokio::test]
async fn credentials_go_to_their_own_server_and_nowhere_else() {
    let (world, first, second) = start().await;
    let via = |server: &Server, path| format!("to-{}/{path}", server.address.port());
    assert_eq!(world.take(first.url_as(LOGIN, &via(&first, "private/repo"))).await, "MAIN");
    assert!(first.site.heard.lock().iter().all(|it| it.as_deref() == Some(AUTHORIZATION)));
    assert_eq!(world.take(first.url_as(LOGIN, &via(&second, "o/repo#:sub/folder"))).await, "SUB");
    assert!(second.site.heard.lock().iter().all(Option::is_none));

    for (source, code, words) in [
        (first.url("private/repo"), FileUnavailable, "check the URL and its credentials"),
        (first.url_as("s3cret", "private/repo"), FileUnavailable, "credentials"),
        (first.url_as(LOGIN, "private/repo?token=s3cret#no"), PluginInvalid, "no such ref"),
        (first.url_as("ann:s3cret/1", "private/repo"), PluginInvalid, "percent-encode"),
        (first.url_as(LOGIN, "x").replace("://", ":/"), PluginInvalid, "does not exist"),
    ] {
        let message = world.refuses(source, code, words).await;
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[tokio::test]
async fn a_download_holds_up_no_reader_no_turn_and_no_other_change() {
    let (world, server, _) = start().await;
    let plugins = world.tenant.plugins();
    let session = world.session().await;
    let mut steps = Vec::new();
    let installing = plugins.install_with_progress(server.url("slow/repo"), |it| steps.push(it));
    let meanwhile = async {
        server.site.hold.reached().await;
        world.install("other", "OTHER").await;
        assert_eq!(world.ids().await, ["other"]);
        assert!(world.ask(&session, "Hi").await.system().contains("OTHER"));
        server.site.hold.release();
    };
    tokio::join!(installing, meanwhile).0.unwrap();
    assert_eq!(world.ids().await, ["other", "p"]);
    assert_eq!(steps[0], Progress::Downloading { bytes: 0 });
    assert!(steps.iter().any(|step| matches!(step, Progress::Downloading { bytes: 1.. })));
}

#[tokio::test]
async fn a_server_that_never_answers_meets_the_deadline() {
    let world = World::with(|builder| builder.fetch_timeout(Duration::from_millis(500))).await;
    let server = Server::start(&Repo::usual(&world.files, "repo")).await;
    world.refuses(server.url("slow/repo"), FileUnavailable, "did not arrive within 500ms").await;
}
