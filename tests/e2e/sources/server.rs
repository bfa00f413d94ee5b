//! A git server on loopback, for one repository.

use std::{net::SocketAddr, path::PathBuf, process::Stdio, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
};
use parking_lot::Mutex;
use tokio::{io::AsyncWriteExt, net::TcpListener, process::Command, task::JoinHandle};

use super::Repo;
use crate::support::faults::Hold;

/// The credentials that `/private/` requires, in URL form and in header form.
pub const LOGIN: &str = "ann:s3cret%2F1";
pub const AUTHORIZATION: &str = "Basic YW5uOnMzY3JldC8x";

/// The first path segment selects the behaviour: `/private/` requires credentials, `/slow/` blocks
/// on `hold`, `/echo/` fails with the credentials in its error, and `/to-PORT/` redirects to the
/// rest of the path on that port.
pub struct GitServer {
    pub address: SocketAddr,
    pub state: Arc<ServerState>,
    task: JoinHandle<()>,
}

pub struct ServerState {
    repository: PathBuf,
    pub hold: Hold,
    /// The `Authorization` header of each request.
    pub authorizations: Mutex<Vec<Option<String>>>,
}

impl GitServer {
    pub async fn start(repo: &Repo) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let repository = repo.0.clone();
        let hold = Hold::default();
        let state = Arc::new(ServerState { repository, hold, authorizations: Mutex::default() });
        let router = Router::new().fallback(answer).with_state(state.clone());
        let task = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { address, state, task }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    pub fn url_as(&self, login: &str, path: &str) -> String {
        format!("http://{login}@{}/{path}", self.address)
    }
}

impl Drop for GitServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn answer(
    State(state): State<Arc<ServerState>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
    state.authorizations.lock().push(header("authorization"));
    let (first, rest) = uri.path()[1..].split_once('/').unwrap();
    if let Some(port) = first.strip_prefix("to-") {
        return Redirect::temporary(&format!("http://127.0.0.1:{port}/{rest}")).into_response();
    } else if first == "private" && header("authorization").as_deref() != Some(AUTHORIZATION) {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")]).into_response();
    } else if first == "echo" {
        let error = format!("ERR echo of {AUTHORIZATION} and ann:s3cret/1");
        let kind = [("content-type", "application/x-git-upload-pack-advertisement")];
        return (kind, format!("{:04x}{error}", error.len() + 4)).into_response();
    } else if first == "slow" {
        state.hold.wait().await;
    }
    let (kind, option) = match rest {
        "repo/info/refs" => ("advertisement", Some("--advertise-refs")),
        "repo/git-upload-pack" => ("result", None),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let mut git = Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"]).args(option).arg(&state.repository);
    git.env("GIT_PROTOCOL", "version=2").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut git = git.stderr(Stdio::null()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(&body).await.unwrap();
    let output = git.wait_with_output().await.unwrap().stdout;
    ([("content-type", format!("application/x-git-upload-pack-{kind}"))], output).into_response()
}
