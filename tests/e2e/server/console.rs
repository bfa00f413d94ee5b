//! Serving the console's files. The console itself is tested in a browser.

use serde_json::json;

use super::{MountedServer, client, get};
use crate::support::server_process::ServerProcess;

#[tokio::test]
async fn console_assets_load_under_a_prefix_with_security_headers() {
    let mounted = MountedServer::start(|server| server).await;
    let address = reqwest::Url::parse(&mounted.url("")).unwrap();
    let (_, page) = get(address.as_str(), &[]).await;
    let links = page.split('"').filter(|text| text.starts_with("./"));
    let mut kinds = Vec::new();
    for url in links.map(|link| address.join(link).unwrap()).chain([address.clone()]) {
        let response = client().build().unwrap().get(url).send().await.unwrap();
        let header = |name| response.headers()[name].to_str().unwrap();
        assert!(header("content-security-policy").starts_with("default-src 'none'; "));
        assert_eq!(header("x-content-type-options"), "nosniff");
        assert_eq!(header("referrer-policy"), "no-referrer");
        kinds.push(header("content-type").replace("; charset=utf-8", ""));
    }
    assert_eq!(kinds, ["image/svg+xml", "text/css", "text/javascript", "text/html"]);
}

#[cfg(unix)]
#[tokio::test]
async fn an_admins_sign_in_link_is_printed_only_to_a_terminal_and_only_once() {
    use tokio::io::{AsyncBufReadExt, BufReader};

    use crate::support::program::with_timeout;

    let mut server = ServerProcess::start("").await;
    assert_eq!(get(&server.url("/"), &[]).await.0, 200);
    server.kill().await;
    assert_eq!(server.stdout.next_line().await.unwrap(), None);
    assert_eq!(server.run("token list --json").await.json()["tokens"], json!([]));

    for is_first in [true, false] {
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut invocation = server.run("serve --listen 127.0.0.1:0");
        invocation.command.stdout(pty.slave);
        let mut child = invocation.spawn();
        let mut screen =
            BufReader::new(tokio::fs::File::from(std::fs::File::from(pty.master))).lines();
        let line = with_timeout(screen.next_line()).await.unwrap().unwrap();
        server.address = line.strip_prefix("listening on http://").unwrap().to_owned();
        if is_first {
            let line = with_timeout(screen.next_line()).await.unwrap().unwrap();
            let start = format!("sign in at {}", server.url("/#token="));
            let mut client = server.connect(line.strip_prefix(&start).unwrap()).await;
            let initialized = client.ok("initialize", json!({"protocolVersion": 1})).await;
            let identity = json!({"tenant": "default", "role": "admin", "user": null, "cwd": server.files.project()});
            assert_eq!(initialized["_meta"]["onbook"], identity);
        }
        child.kill().await.unwrap();
        assert_eq!(
            server.run("token list --json").await.json()["tokens"].as_array().unwrap().len(),
            1
        );
    }
}
