//! A session whose every answer is checked.

use std::{rc::Rc, time::Duration};

use onbook::{Event, PluginUpdates, SessionOptions, StopReason};
use serde_json::{Value, json};

use super::{
    acp_client::AcpClient,
    http_client::HttpClient,
    tenant::{Backend, BenchTenant},
};
use crate::bench::{
    error::BenchResult,
    load, mock,
    script::{AnswerChecker, MockPrompt, Pacing},
};

/// A session under load, in this process or on a server.
pub struct BenchSession<'a> {
    tenant: &'a BenchTenant,
    handle: SessionHandle,
    /// Present if its turns are taken through the HTTP API.
    http: Option<Rc<HttpClient>>,
}

enum SessionHandle {
    Embedded(onbook::Session),
    /// The session's connection and its id.
    Remote(Rc<AcpClient>, String),
}

impl<'a> BenchSession<'a> {
    pub async fn create(tenant: &'a BenchTenant) -> BenchResult<Self> {
        match tenant.backend() {
            Backend::Embedded(embedded) => {
                let options = SessionOptions::new(tenant.cwd()).plugin_updates(PluginUpdates::Live);
                let handle = SessionHandle::Embedded(embedded.sessions().create(options).await?);
                Ok(Self { tenant, handle, http: None })
            }
            Backend::Remote(remote) => {
                let http = remote.http_client();
                let client = remote.shared_client(1).await?;
                let Some(http) = http else { return Self::create_on(tenant, &client).await };
                let mut created = http.post("/sessions", &json!({ "cwd": tenant.cwd() })).await?;
                let handle =
                    SessionHandle::Remote(client, serde_json::from_value(created["id"].take())?);
                Ok(Self { tenant, handle, http: Some(http) })
            }
        }
    }

    pub async fn create_many(tenant: &'a BenchTenant, count: usize) -> BenchResult<Vec<Self>> {
        let create = async |_| Self::create(tenant).await;
        load::concurrently("creating sessions", count, load::SETUP_CONCURRENCY, create).await
    }

    /// Creates a session on the given connection.
    pub async fn create_on(tenant: &'a BenchTenant, client: &Rc<AcpClient>) -> BenchResult<Self> {
        let params = json!({
            "cwd": tenant.cwd(),
            "mcpServers": [],
            "_meta": { "onbook": { "pluginUpdates": PluginUpdates::Live } },
        });
        let created = client.call("session/new", params).await?;
        let session = Self::from_response(tenant, client, &created)?;
        // No prompt may reach a real model, which someone would have to pay for.
        let mut options = created["configOptions"].as_array().into_iter().flatten();
        if !options.any(|option| option["id"] == "model" && option["currentValue"] == mock::MODEL) {
            return Err(format!("start the server with --model {}", mock::MODEL).into());
        }
        Ok(session)
    }

    /// Wraps the session that `session/new` or `session/fork` has returned.
    fn from_response(
        tenant: &'a BenchTenant,
        client: &Rc<AcpClient>,
        response: &Value,
    ) -> BenchResult<Self> {
        let id: String = serde_json::from_value(response["sessionId"].clone())?;
        tenant.track_session(&id);
        Ok(Self { tenant, handle: SessionHandle::Remote(client.clone(), id), http: None })
    }

    /// Takes a turn, and returns the size of its model request in bytes.
    pub async fn turn(&self, pacing: Pacing) -> BenchResult<usize> {
        self.stream(pacing, drop).await
    }

    /// Like [`Self::turn`], and calls `on_chunk` with the delay of each chunk from the mock.
    pub async fn stream(
        &self,
        pacing: Pacing,
        mut on_chunk: impl FnMut(Duration),
    ) -> BenchResult<usize> {
        let prompt = MockPrompt {
            plugin: self.tenant.plugin_version(),
            nonce: fastrand::u32(..).into(),
            pacing,
        };
        let mut answer = AnswerChecker::new(prompt);
        let mut on_text = |text: &str| BenchResult::Ok(answer.push(text, &mut on_chunk)?);
        let is_complete = match &self.handle {
            SessionHandle::Embedded(session) => {
                let mut turn = session.prompt(prompt.text()).await?;
                while let Some(event) = turn.next().await {
                    if let Event::Text(text) = event {
                        on_text(&text)?;
                    }
                }
                turn.finish().await?.stop == StopReason::EndTurn
            }
            SessionHandle::Remote(client, id) => {
                let blocks = json!([{ "type": "text", "text": prompt.text() }]);
                let ended = match &self.http {
                    Some(http) => {
                        http.stream_turn(id, &json!({ "prompt": blocks }), on_text).await?
                    }
                    None => {
                        let params = json!({ "sessionId": id, "prompt": blocks });
                        client.call_streaming("session/prompt", params, on_text).await?
                    }
                };
                ended["stopReason"] == StopReason::EndTurn.as_str()
            }
        };
        if !is_complete {
            return Err("a turn ended before the model had finished".into());
        }
        Ok(answer.finish()?)
    }

    /// Loads the session and reads its history. Returns the number of the model's answers.
    pub async fn load(&self) -> BenchResult<usize> {
        match &self.handle {
            SessionHandle::Embedded(session) => {
                let sessions = self.tenant.embedded().ok_or("no tenant")?.sessions();
                let history = sessions.open(session.id()).await?.transcript().await?;
                Ok(history.iter().filter(|message| message.origin == onbook::Origin::Model).count())
            }
            SessionHandle::Remote(client, id) => {
                let mut answers = 0;
                let count = |_: &str| {
                    answers += 1;
                    Ok(())
                };
                client.call_streaming("session/load", self.open_params(id), count).await?;
                Ok(answers)
            }
        }
    }

    pub async fn fork(&self) -> BenchResult<Self> {
        match &self.handle {
            SessionHandle::Embedded(session) => Ok(Self {
                tenant: self.tenant,
                handle: SessionHandle::Embedded(session.fork().await?),
                http: None,
            }),
            SessionHandle::Remote(client, id) => Self::from_response(
                self.tenant,
                client,
                &client.call("session/fork", self.open_params(id)).await?,
            ),
        }
    }

    pub async fn compact(&self) -> BenchResult {
        self.call("_onbook/session/compact", async |session| session.compact().await).await
    }

    pub async fn unload(&self) -> BenchResult {
        let unload = async |session: &onbook::Session| {
            session.unload().await;
            Ok(())
        };
        self.call("session/close", unload).await
    }

    pub async fn delete(self) -> BenchResult {
        self.call("session/delete", async |session| session.delete().await).await?;
        if let SessionHandle::Remote(_, id) = &self.handle {
            self.tenant.untrack_session(id);
        }
        Ok(())
    }

    /// Calls the ACP `method` on a remote session, or `embedded` on an embedded one.
    async fn call(
        &self,
        method: &str,
        embedded: impl AsyncFnOnce(&onbook::Session) -> onbook::Result<()>,
    ) -> BenchResult {
        match &self.handle {
            SessionHandle::Embedded(session) => Ok(embedded(session).await?),
            SessionHandle::Remote(client, id) => {
                client.call(method, json!({ "sessionId": id })).await.map(drop)
            }
        }
    }

    /// The params of `session/load` and `session/fork`.
    fn open_params(&self, id: &str) -> Value {
        json!({ "sessionId": id, "cwd": self.tenant.cwd(), "mcpServers": [] })
    }
}
