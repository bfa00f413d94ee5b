//! The program with `--store postgres://…`.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::LONG_LEASE;
use crate::support::{
    postgres::{Database, Server},
    program::Program,
    server_process::ServerProcess,
};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_command_releases_its_session_and_never_prints_the_password() {
    let (database, proxy) = Database::scratch().with(LONG_LEASE).with("password=s3cret").proxied();
    let program = Program::configured(&format!("store = {:?}", database.url())).await;
    let id = program.session("One").await;
    program.run_with_mock(&format!("run --session {id} Two")).await.ok();
    assert_eq!(program.mock.last().texts()[0], "One");
    assert!(!program.files.home().join("onbook.db").exists());

    proxy.cut();
    let output = program.run("session list").await;
    assert!(!output.stderr.contains("s3cret"), "{}", output.stderr);
    assert!(
        output.status != Some(0) && output.stderr.contains("cannot open the store"),
        "{}",
        output.stderr
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_counts_its_statements() {
    let server = ServerProcess::start(&format!("store = {:?}", Database::scratch().url())).await;
    let mut socket = TcpStream::connect(&server.address).await.unwrap();
    let mut page = String::new();
    let request = format!("GET /metrics HTTP/1.0\r\nHost: {}\r\n\r\n", server.address);
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_to_string(&mut page).await.unwrap();
    let count = page.lines().find_map(|line| line.strip_prefix("onbook_store_statements_total "));
    assert!(count.expect(&page).parse::<u64>().unwrap() > 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_url_without_a_password_uses_pgpassword() {
    let server = Server::new();
    let program = Program::new().await;
    let rules = "host all me 127.0.0.1/32 scram-sha-256\nhost all onbook 127.0.0.1/32 trust";
    std::fs::write(server.path("data/pg_hba.conf"), rules).unwrap();
    server.start();
    let setup = "CREATE USER me PASSWORD 's3cret@/'; GRANT CREATE ON DATABASE postgres TO me";
    server.database().execute(setup).await;
    let list = |login: &str, password| {
        let url = format!("postgres://{login}@127.0.0.1:{}/postgres?{LONG_LEASE}", server.port);
        program.run("--log trace session list --store").arg(url).env("PGPASSWORD", password)
    };

    for (login, password, status) in
        [("me", "s3cret@/", 0), ("me:s3cret%40%2F", "other", 0), ("me", "s3cret", 1), ("me", "", 1)]
    {
        let output = list(login, password).await;
        assert!(output.status == Some(status) && !output.stderr.contains("s3cret"), "{output:?}");
        assert!(status == 0 || output.stderr.contains("password"), "{output:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_benchmark_counts_statements_and_converges_over_three_nodes() {
    let database = Database::scratch().with(LONG_LEASE);
    let program = Program::new().await;
    let line = "bench all --quick --json --only throughput,converge --sessions 9 --spawn 3 --store";
    let report = program.run(line).arg(database.url()).await.json();
    let figure = |case: usize, name: &str| {
        let figures = report["cases"][case]["figures"].as_array().unwrap();
        figures.iter().find(|it| it["name"] == name).and_then(|it| it["value"].as_f64())
    };
    assert!(figure(0, "statements") > Some(0.0), "{report}");
    assert_eq!(figure(1, "converged, at least"), Some(9.0));
}
