//! A mock model server on loopback that plays scripted replies and records requests.
//!
//! It serves all three APIs from the same script. A request that a strict provider would reject gets an
//! error, and fails the test when the mock is dropped.

mod reply;
mod request;
mod responses_wire;
mod strict;
pub mod wire;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, Uri},
    response::Response,
    routing::{get, post},
    serve::ListenerExt,
};
use onbook::{Anthropic, OpenAi, OpenAiApi, model::Model};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

pub use self::{
    reply::Reply,
    request::{CACHE_MARKER, RecordedRequest},
    wire::{finish_frame, text_frame},
};

/// The answer used when the script is empty.
pub const DEFAULT_ANSWER: &str = "Hello from the mock.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Chat Completions.
    OpenAi,
    Responses,
    Anthropic,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::OpenAi, Self::Responses, Self::Anthropic];
}

/// Makes a test for each API of each `async fn name(api: Api)`, such as `name::openai`.
macro_rules! on_every_api {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn openai() {
                super::$name($crate::support::mock::Api::OpenAi).await;
            }

            #[tokio::test]
            async fn responses() {
                super::$name($crate::support::mock::Api::Responses).await;
            }

            #[tokio::test]
            async fn anthropic() {
                super::$name($crate::support::mock::Api::Anthropic).await;
            }
        }
    )+};
}
pub(crate) use on_every_api;

type Interceptor = Box<dyn Fn(&RecordedRequest) -> Option<Reply> + Send>;

pub struct Mock {
    api: Api,
    url: String,
    shared: Arc<Mutex<MockState>>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct MockState {
    script: VecDeque<Reply>,
    holds: VecDeque<Gate>,
    interceptors: Vec<Interceptor>,
    requests: Vec<RecordedRequest>,
    /// The replies to GET requests, by path.
    pages: BTreeMap<String, Reply>,
    lookups: Vec<(String, HeaderMap)>,
    violations: Vec<String>,
    connections: usize,
}

impl Mock {
    pub async fn start() -> Self {
        Self::start_for(Api::OpenAi).await
    }

    /// Starts a mock whose [`default_model`](Self::default_model) uses `api`.
    pub async fn start_for(api: Api) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let shared = Arc::<Mutex<MockState>>::default();
        let route = |api| {
            let shared = shared.clone();
            post(move |headers: HeaderMap, body: Bytes| async move {
                shared.lock().answer(RecordedRequest { api, headers, body })
            })
        };
        let pages = shared.clone();
        let lookup = move |uri: Uri, headers: HeaderMap| async move {
            pages.lock().look_up(uri.path(), headers)
        };
        let app = Router::new()
            .route("/v1/models", get(lookup.clone()))
            .route("/v1/models/{model}", get(lookup.clone()))
            .route("/props", get(lookup.clone()))
            .route("/api/v1/models", get(lookup.clone()))
            .route("/api/ps", get(lookup))
            .route("/v1/responses", route(Api::Responses))
            .route("/v1/chat/completions", route(Api::OpenAi))
            .route("/v1/messages", route(Api::Anthropic))
            .layer(DefaultBodyLimit::disable());
        let counted = shared.clone();
        let listener = listener.tap_io(move |socket| {
            counted.lock().connections += 1;
            let _ = socket.set_nodelay(true);
        });
        let server = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { api, url, shared, server }
    }

    /// The base URL, with `/v1`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A model named `openai/mock` that talks to this server.
    pub fn model(&self) -> OpenAi {
        OpenAi::new("mock").base_url(&self.url).unwrap()
    }

    /// Like [`model`](Self::model), over the Responses API.
    pub fn responses(&self) -> OpenAi {
        self.model().api(OpenAiApi::Responses)
    }

    /// A model named `anthropic/mock` that talks to this server.
    pub fn anthropic(&self) -> Anthropic {
        Anthropic::new("mock").base_url(&self.url).unwrap()
    }

    /// The model for the API that the mock was started with.
    pub fn default_model(&self) -> Box<dyn Model> {
        match self.api {
            Api::OpenAi => Box::new(self.model()),
            Api::Responses => Box::new(self.responses()),
            Api::Anthropic => Box::new(self.anthropic()),
        }
    }

    /// Adds an interceptor. When it returns a reply, that reply is sent and the script does not
    /// advance.
    pub fn intercept(
        &self,
        interceptor: impl Fn(&RecordedRequest) -> Option<Reply> + Send + 'static,
    ) {
        self.shared.lock().interceptors.push(Box::new(interceptor));
    }

    /// Queues one reply for each of the next requests.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.shared.lock().script.extend(replies);
    }

    /// Pauses the next reply after its first frame, which is the first word of a [`Reply::say`].
    /// Each further call pauses one more reply.
    pub fn hold(&self) -> Gate {
        let gate = Gate::default();
        self.shared.lock().holds.push_back(gate.clone());
        gate
    }

    /// Sets the reply to a GET of `path`, one of those where a server may state a context window.
    pub fn serve(&self, path: &str, reply: Reply) {
        self.shared.lock().pages.insert(path.to_owned(), reply);
    }

    /// The path and headers of each GET so far.
    pub fn lookups(&self) -> Vec<(String, HeaderMap)> {
        self.shared.lock().lookups.clone()
    }

    /// The requests for an answer.
    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.shared.lock().requests.clone()
    }

    #[track_caller]
    pub fn last(&self) -> RecordedRequest {
        self.shared.lock().requests.last().cloned().expect("the mock has had no request")
    }

    /// The number of connections accepted so far.
    pub fn connections(&self) -> usize {
        self.shared.lock().connections
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.server.abort();
        let violations = &self.shared.lock().violations;
        assert!(
            violations.is_empty() || std::thread::panicking(),
            "requests were refused: {violations:?}"
        );
    }
}

impl MockState {
    fn look_up(&mut self, path: &str, headers: HeaderMap) -> Response {
        self.lookups.push((path.to_owned(), headers));
        let reply = self.pages.get(path).cloned().unwrap_or_else(|| Reply::status(404, ""));
        reply.send(Api::OpenAi, None)
    }

    fn answer(&mut self, sent: RecordedRequest) -> Response {
        self.requests.push(sent.clone());
        if let Err(violation) = strict::check(&sent) {
            self.violations.push(format!("request {}: {violation}", self.requests.len()));
            return Reply::error(400, &violation).send(sent.api, None);
        }
        if let Some(reply) = self.interceptors.iter().find_map(|interceptor| interceptor(&sent)) {
            return reply.send(sent.api, None);
        }
        let reply = self.script.pop_front().unwrap_or_else(|| Reply::say(DEFAULT_ANSWER));
        reply.send(sent.api, self.holds.pop_front())
    }
}

/// Controls a reply that is paused in mid-stream.
#[derive(Clone, Default)]
pub struct Gate {
    reached: watch::Sender<bool>,
    released: watch::Sender<bool>,
}

impl Gate {
    /// Waits until the request has arrived and its reply is paused.
    pub async fn reached(&self) {
        self.reached.subscribe().wait_for(|&reached| reached).await.unwrap();
    }

    pub fn release(&self) {
        self.released.send_replace(true);
    }

    async fn wait(self) {
        self.reached.send_replace(true);
        self.released.subscribe().wait_for(|&released| released).await.unwrap();
    }
}
