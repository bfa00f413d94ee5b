//! The embedding API inside actix-web, whose workers run an actix system of their own.

use std::net::SocketAddr;

use actix_web::{App, HttpServer, error::ErrorInternalServerError, rt, web};
use onbook::{Plugin, Runtime, SessionOptions};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

async fn ask(runtime: web::Data<Runtime>, tenant: web::Path<String>) -> actix_web::Result<String> {
    let turn = async {
        let tenant = runtime.tenant(&*tenant).open().await?;
        let session = tenant.sessions().create(SessionOptions::new(".")).await?;
        session.prompt("Hello").await?.finish().await
    };
    Ok(turn.await.map_err(ErrorInternalServerError)?.text)
}

async fn post(address: SocketAddr, path: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let mut response = String::new();
    let head = "HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\nConnection: close";
    stream.write_all(format!("POST {path} {head}\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

fn answer_with(plugins: &str) -> String {
    let intro = "This is echo, an offline stand-in for a model.";
    format!("{intro}\nMode: default\nPlugins: {plugins}\nSkills: none")
}

#[actix_web::test]
async fn handlers_run_turns_and_the_two_runtimes_shut_down_independently() {
    let runtime = Runtime::builder().start().await.unwrap();
    let acme = runtime.tenant("acme").open().await.unwrap();
    let style = Plugin::new("style").instructions("Be brief.");
    acme.plugins().install_from_memory(style).await.unwrap();

    let shared = web::Data::new(runtime.clone());
    let app = move || App::new().app_data(shared.clone()).route("/{tenant}", web::post().to(ask));
    let server = HttpServer::new(app).workers(2).bind("127.0.0.1:0").unwrap();
    let address = server.addrs()[0];
    let server = server.run();
    let handle = server.handle();
    rt::spawn(server);

    let answers = tokio::join!(post(address, "/acme"), post(address, "/globex"));
    assert_eq!(answers, (answer_with("style"), answer_with("none")));

    // This tenant was opened by a worker that is now gone.
    handle.stop(true).await;
    let globex = runtime.tenant("globex").open().await.unwrap();
    let session = globex.sessions().create(SessionOptions::new(".")).await.unwrap();
    let outcome = session.prompt("Hello").await.unwrap().finish().await.unwrap();
    assert_eq!(outcome.text, answer_with("none"));

    runtime.shutdown().await.unwrap();
    assert!(rt::System::current().arbiter().spawn(async {}), "the host's system has stopped");
}
