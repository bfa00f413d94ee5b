//! Serving the console's files. The console itself is tested in a browser.

use serde_json::json;

use super::{MountedServer, client, get};
use crate::support::{program::with_timeout, server_process::ServerProcess};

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

#[tokio::test]
async fn only_the_first_start_prints_an_admin_sign_in_link() {
    let mut server = ServerProcess::start("").await;
    let line = with_timeout(server.stdout.next_line()).await.unwrap().unwrap();
    let start = format!("sign in at {}", server.url("/#token="));
    let mut client = server.connect(line.strip_prefix(&start).unwrap()).await;
    let initialized = client.ok("initialize", json!({"protocolVersion": 1})).await;
    let cwd = &initialized["_meta"]["onbook"]["cwd"];
    assert!(std::path::Path::new(cwd.as_str().unwrap()).is_dir());
    let identity = json!({"tenant": "default", "role": "admin", "user": null, "cwd": cwd});
    assert_eq!(initialized["_meta"]["onbook"], identity);

    server.restart().await;
    assert_eq!(get(&server.url("/"), &[]).await.0, 200);
    server.kill().await;
    assert_eq!(server.stdout.next_line().await.unwrap(), None);
}
