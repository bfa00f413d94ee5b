//! Where remote servers may be, and what they are sent.

use super::*;

/// Why a server fails if only `hosts` are allowed.
async fn failures_of(server: McpServer, hosts: &[&MockServer]) -> Vec<String> {
    let world = World::start().await;
    let tenant = world.runtime.tenant("default").allowed_hosts(hosts.iter().map(|it| &it.host));
    tenant.mcp_server(server).open().await.unwrap();
    failures(&world.session().await).await
}

#[tokio::test]
async fn only_allowed_hosts_are_reached_even_by_a_redirect() {
    let shop = MockServer::start().await;
    let door = MockServer::start().await;
    let through = |door: &MockServer| McpServer::http("shop", door.url("to?") + &shop.url("mcp"));
    let why = format!("http://{} is not among the tenant's allowed_hosts", shop.host);
    assert_eq!(failures_of(shop.http(), &[&door]).await, [why.as_str()]);
    assert_eq!(failures_of(through(&door), &[&door]).await, [format!("it redirects, and {why}")]);

    let with_key = |server: McpServer| server.header("X-Key", "s3cr3t-token");
    let why = format!(
        "it redirects to http://{}, where its headers may not go; give its final URL",
        shop.host
    );
    assert_eq!(failures_of(with_key(through(&door)), &[&door, &shop]).await, [why]);
    assert_eq!(shop.count("initialize"), 0);

    assert_eq!(failures_of(through(&door), &[&door, &shop]).await, NONE);
    assert_eq!(failures_of(with_key(through(&shop)), &[&shop]).await, NONE);
    assert_eq!(shop.count("tools/list"), 2);
    assert!(shop.state.borrow().headers.iter().all(|sent| !sent.contains_key("referer")));
}

#[tokio::test]
async fn a_tenant_reaches_no_host_until_one_is_allowed() {
    let world = World::start().await;
    let shop = MockServer::start().await;
    let other = world.runtime.tenant("other").workspace(world.files.project());
    let other = other.mcp_server(shop.http()).open().await.unwrap();
    let why = format!("http://{} is not among the tenant's allowed_hosts", shop.host);
    assert_eq!(failures(&other.sessions().create(world.options()).await.unwrap()).await, [why]);
    assert_eq!(shop.count("initialize"), 0);
}

#[tokio::test]
async fn a_failure_says_why_and_repeats_no_secret() {
    let shop = MockServer::start().await;
    let echoing = format!("http://me:s3cr3t-1@{}/refuse?key=s3cr3t-2", shop.host);
    let cases = [
        (echoing, "s3cr3t-3", r#"HTTP 400 Bad Request: /refuse?key=[hidden] with "[hidden]""#),
        ("s3cr3t".into(), "", "its URL is not valid; write it like https://example.com/mcp"),
        (
            shop.url("mcp"),
            "s3cr3t\n1",
            "its header \"X-Key\" holds a character that cannot be sent",
        ),
        (shop.url("to?"), "", "too many times; give its final URL"),
    ];
    for (url, key, why) in cases {
        let found = failures_of(McpServer::http("shop", url).header("X-Key", key), &[&shop]).await;
        assert!(found[0].ends_with(why) && !found[0].contains("s3cr3t"), "{found:?}");
    }
}
