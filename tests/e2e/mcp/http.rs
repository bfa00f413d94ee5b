//! HTTP MCP servers: allowed hosts, redirects and headers.

use super::*;

/// The failures of `server` in a tenant that allows only `hosts`.
async fn failures_with_hosts(server: McpServer, hosts: &[&MockMcpServer]) -> Vec<String> {
    let env = TestEnv::start().await;
    let tenant = env.runtime.tenant("default").allowed_hosts(hosts.iter().map(|it| &it.host));
    tenant.mcp_server(server).open().await.unwrap();
    server_failures(&env.session().await).await
}

#[tokio::test]
async fn only_allowed_hosts_are_reached_even_by_a_redirect() {
    let mcp_server = MockMcpServer::start().await;
    let redirector = MockMcpServer::start().await;
    let through = |redirector: &MockMcpServer| {
        McpServer::http("shop", redirector.url("to?") + &mcp_server.url("mcp"))
    };
    let reason = format!("http://{} is not among the tenant's allowed_hosts", mcp_server.host);
    assert_eq!(failures_with_hosts(mcp_server.http(), &[&redirector]).await, [reason.as_str()]);
    assert_eq!(
        failures_with_hosts(through(&redirector), &[&redirector]).await,
        [format!("it redirects, and {reason}")]
    );

    let with_key = |server: McpServer| server.header("X-Key", "s3cr3t-token");
    let reason = format!(
        "it redirects to http://{}, where its headers may not go; give its final URL",
        mcp_server.host
    );
    assert_eq!(
        failures_with_hosts(with_key(through(&redirector)), &[&redirector, &mcp_server]).await,
        [reason]
    );
    assert_eq!(mcp_server.count("initialize"), 0);

    assert_eq!(failures_with_hosts(through(&redirector), &[&redirector, &mcp_server]).await, NONE);
    assert_eq!(failures_with_hosts(with_key(through(&mcp_server)), &[&mcp_server]).await, NONE);
    assert_eq!(mcp_server.count("tools/list"), 2);
    assert!(mcp_server.state.borrow().headers.iter().all(|sent| !sent.contains_key("referer")));
}

#[tokio::test]
async fn a_tenant_reaches_no_host_until_one_is_allowed() {
    let env = TestEnv::start().await;
    let mcp_server = MockMcpServer::start().await;
    let other = env.runtime.tenant("other").workspace(env.files.project());
    let other = other.mcp_server(mcp_server.http()).open().await.unwrap();
    let reason = format!("http://{} is not among the tenant's allowed_hosts", mcp_server.host);
    assert_eq!(
        server_failures(&other.sessions().create(env.options()).await.unwrap()).await,
        [reason]
    );
    assert_eq!(mcp_server.count("initialize"), 0);
}

#[tokio::test]
async fn a_connection_failure_gives_the_cause_without_secrets() {
    let mcp_server = MockMcpServer::start().await;
    let echoing = format!("http://me:s3cr3t-1@{}/refuse?key=s3cr3t-2", mcp_server.host);
    let cases = [
        (echoing, "s3cr3t-3", r#"HTTP 400 Bad Request: /refuse?key=[hidden] with "[hidden]""#),
        ("s3cr3t".into(), "", "its URL is not valid; write it like https://example.com/mcp"),
        (
            mcp_server.url("mcp"),
            "s3cr3t\n1",
            "its header \"X-Key\" holds a character that cannot be sent",
        ),
        (mcp_server.url("to?"), "", "too many times; give its final URL"),
    ];
    for (url, key, reason) in cases {
        let found =
            failures_with_hosts(McpServer::http("shop", url).header("X-Key", key), &[&mcp_server])
                .await;
        assert!(found[0].ends_with(reason) && !found[0].contains("s3cr3t"), "{found:?}");
    }
}
