//! PgBouncer in front of the scratch server. Its program is `ONBOOK_TEST_PGBOUNCER`.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, process::Stdio};

use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

/// It stops when this is dropped.
pub struct Pooler {
    pub port: u16,
    _process: Child,
    _folder: TempDir,
}

impl Pooler {
    pub async fn start(server_port: u16, mode: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = TempDir::new().unwrap();
        let config = folder.path().join("pgbouncer.ini");
        let text = format!(
            "[databases]\n* = host=127.0.0.1 port={server_port} user=onbook\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = {mode}\nlog_connections = 0\nlog_disconnections = 0\n"
        );
        fs::write(&config, text).unwrap();
        let mut command =
            Command::new(std::env::var("ONBOOK_TEST_PGBOUNCER").expect("PgBouncer's program"));
        // It refuses to run as root.
        if std::os::unix::fs::MetadataExt::uid(&config.metadata().unwrap()) == 0 {
            fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
            fs::set_permissions(&config, PermissionsExt::from_mode(0o644)).unwrap();
            command.uid(65534).gid(65534);
        }
        let mut process =
            command.arg(config).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
        while !log.next_line().await.unwrap().expect("PgBouncer has ended").contains("process up") {
        }
        tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
        Self { port, _process: process, _folder: folder }
    }
}
