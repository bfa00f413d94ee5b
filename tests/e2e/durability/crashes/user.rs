//! A client with a folder of its own, and at most one session there.

use std::{collections::BTreeMap, fs, path::PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    connection::{Connection, RequestResult},
    expected_state::ExpectedState,
    harness::Harness,
    model::{USE_TOOLS, answer, marker_list, result},
};
use crate::support::{
    acp_client::{prompt_params, session_params},
    program::column,
};

/// A session is deleted when it has this many markers, so that checking it stays cheap.
const MAX_MARKERS: usize = 48;

pub struct User<'a> {
    harness: &'a Harness,
    cwd: PathBuf,
    id: String,
    expected: ExpectedState<Option<Session>>,
    /// The id of each prompt that has been seen, which a checkpoint may since have hidden.
    prompts: BTreeMap<String, Value>,
    /// The last answer that an acknowledged compaction has summarised, unless a revert came later.
    summarised: Option<String>,
    /// An unacknowledged synthetic message, to be resent under the same key.
    unacknowledged: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Session {
    history: Vec<String>,
    /// The prompt at which a revert is staged.
    staged: Option<String>,
}

impl Session {
    fn with(&self, marker: &str) -> Self {
        Self { history: [&self.history[..], &[marker.to_owned()]].concat(), ..self.clone() }
    }

    fn staged_at(&self, prompt: Option<&str>) -> Self {
        Self { staged: prompt.map(Into::into), ..self.clone() }
    }

    fn reverted(&self) -> Self {
        let kept = self.history.iter().take_while(|marker| Some(*marker) != self.staged.as_ref());
        Self { history: kept.cloned().collect(), staged: None }
    }
}

impl<'a> User<'a> {
    pub fn new(harness: &'a Harness) -> Self {
        let cwd = harness.program.files.project().join(harness.next_marker("user"));
        fs::create_dir(&cwd).unwrap();
        Self {
            harness,
            cwd,
            id: String::new(),
            expected: ExpectedState::new(None),
            prompts: BTreeMap::new(),
            summarised: None,
            unacknowledged: None,
        }
    }

    pub async fn random_action(
        &mut self,
        connection: &Connection,
        random: &mut Rng,
    ) -> RequestResult {
        let Some(session) = self.expected.state().clone() else {
            return self.create(connection).await;
        };
        match (random.u8(..20), &session.staged) {
            _ if session.history.len() >= MAX_MARKERS => self.delete(connection).await,
            (0..6, Some(_)) => self.end_revert(connection, true).await,
            (6..10, Some(_)) => self.end_revert(connection, false).await,
            (0..3, None) => self.compact(connection).await,
            (10..13, _) => self.revert(connection, random.usize(..4)).await,
            (13..15, _) => self.send_synthetic(connection).await,
            (15.., _) => self.turn(connection, USE_TOOLS).await,
            // Long prompts are stored by hash, so vary the length.
            _ => self.turn(connection, &"Go on. ".repeat(random.usize(..200))).await,
        }
    }

    /// Checks the session against all that was acknowledged, loads it, and runs a turn in it.
    pub async fn verify(&mut self, connection: &Connection) -> RequestResult {
        self.check_state(connection).await?;
        if self.expected.state().is_none() {
            self.create(connection).await?;
        }
        let load = json!({"sessionId": self.id, "cwd": self.cwd, "mcpServers": []});
        connection.call("session/load", load).await?;
        // This reads the whole log, and so checks every record and text.
        connection.call("_onbook/session/requests", session_params(&self.id)).await?;
        if self.unacknowledged.is_some() {
            self.send_synthetic(connection).await?;
        }
        self.turn(connection, "").await
    }

    pub async fn check_state(&mut self, connection: &Connection) -> RequestResult {
        let list = connection.call("session/list", json!({"cwd": self.cwd})).await?;
        let found = match column(&list["sessions"], "sessionId")[..] {
            [] => None,
            [id] => Some(self.read(connection, id).await?),
            _ => panic!("one creation made several sessions: {list}"),
        };
        let kept = found.iter().flat_map(|session| session.reverted().history);
        for marker in kept.filter(|marker| marker.starts_with("result")) {
            let file = fs::read_to_string(self.cwd.join(marker.replace("result", "prompt")));
            assert_eq!(file.ok(), Some(format!("@{marker}")), "a file written by a tool was lost");
        }
        self.expected.observe(found);
        Ok(())
    }

    pub async fn create(&mut self, connection: &Connection) -> RequestResult {
        self.prompts.clear();
        self.expected.expect([Some(Session::default())]);
        let answer =
            connection.call("session/new", json!({"cwd": self.cwd, "mcpServers": []})).await;
        let created = self.expected.record_result(self.harness.count("session/new", answer))?;
        self.id = created["sessionId"].as_str().unwrap().to_owned();
        Ok(())
    }

    pub async fn delete(&mut self, connection: &Connection) -> RequestResult {
        self.summarised = None;
        self.change(connection, "session/delete", session_params(&self.id), [None]).await
    }

    /// Runs a turn and checks its model requests, even if the turn is not acknowledged.
    pub async fn turn(&mut self, connection: &Connection, words: &str) -> RequestResult {
        let prompt = self.harness.next_marker("prompt");
        let start = self.session().reverted();
        let mut before_requests = vec![start.with(&prompt)];
        let mut kind = "session/prompt";
        if words == USE_TOOLS {
            before_requests.push(before_requests[0].with(&result(&prompt)));
            kind = "session/prompt, with tools";
        }
        let end = before_requests[before_requests.len() - 1].with(&answer(&prompt));
        self.expected
            .expect([&[start], &before_requests[..], &[end]].concat().into_iter().map(Some));

        let sent = self.harness.plugins.borrow().now();
        let ended = connection
            .call("session/prompt", prompt_params(&self.id, &format!("@{prompt} {words}")))
            .await;
        let requests = self.harness.model.take(&prompt);
        for (request, expected) in requests.iter().zip(&before_requests) {
            assert_eq!(request.history, expected.history, "the model was sent the wrong history");
            let plugins = request.plugins.iter().cloned().collect();
            self.harness.plugins.borrow().assert_possible_since(sent, &plugins);
        }
        let ended = self.expected.record_result(self.harness.count(kind, ended))?;
        assert_eq!(
            (&ended["stopReason"], requests.len()),
            (&json!("end_turn"), before_requests.len())
        );
        Ok(())
    }

    pub async fn send_synthetic(&mut self, connection: &Connection) -> RequestResult {
        let marker = self.unacknowledged.take();
        let session = self.session();
        let marker =
            self.unacknowledged.insert(marker.unwrap_or_else(|| self.harness.next_marker("note")));
        let next = if session.history.contains(marker) { session } else { session.with(marker) };
        let params = json!({"sessionId": self.id, "text": format!("@{marker}"), "id": marker});
        self.change(connection, "_onbook/session/synthetic", params, [Some(next)]).await?;
        self.unacknowledged = None;
        Ok(())
    }

    pub async fn compact(&mut self, connection: &Connection) -> RequestResult {
        self.change(connection, "_onbook/session/compact", session_params(&self.id), []).await?;
        self.summarised = self.session().history.into_iter().rfind(|it| it.starts_with("answer"));
        Ok(())
    }

    /// Stages a revert of the last prompt and `more` earlier ones, if there are enough.
    pub async fn revert(&mut self, connection: &Connection, more: usize) -> RequestResult {
        self.check_state(connection).await?;
        let session = self.session();
        let mut known = session.history.iter().filter_map(|it| self.prompts.get_key_value(it));
        let Some((prompt, id)) = known.nth_back(more) else { return Ok(()) };
        let params = json!({"sessionId": self.id, "messageId": id});
        let states = [None, Some(prompt.as_str())].map(|at| Some(session.staged_at(at)));
        self.summarised = None;
        self.change(connection, "_onbook/session/revert", params, states).await
    }

    async fn end_revert(&mut self, connection: &Connection, commits: bool) -> RequestResult {
        let (method, next) = if commits {
            ("_onbook/session/revert_commit", self.session().reverted())
        } else {
            ("_onbook/session/revert_clear", self.session().staged_at(None))
        };
        self.change(connection, method, session_params(&self.id), [Some(next)]).await
    }

    async fn change(
        &mut self,
        connection: &Connection,
        method: &'static str,
        params: Value,
        states: impl IntoIterator<Item = Option<Session>>,
    ) -> RequestResult {
        self.expected.expect(states);
        self.expected
            .record_result(self.harness.count(method, connection.call(method, params).await))
            .map(drop)
    }

    async fn read(&mut self, connection: &Connection, id: &str) -> RequestResult<Session> {
        id.clone_into(&mut self.id);
        let transcript = connection.call("_onbook/session/transcript", session_params(id)).await?;
        let description = connection.call("_onbook/session/describe", session_params(id)).await?;
        let mut history = Vec::new();
        for message in transcript["messages"].as_array().unwrap() {
            let found_markers = marker_list(message["text"].as_str().unwrap());
            if message["origin"] == "user" {
                self.prompts.insert(found_markers[0].clone(), message["id"].clone());
            }
            let is_due =
                self.summarised.as_ref().is_some_and(|answer| found_markers.contains(answer));
            assert!(!is_due || message["origin"] == "checkpoint", "a compaction was lost");
            history.extend(found_markers);
        }
        let staged = self.prompts.iter().find(|(_, id)| **id == description["stagedRevert"]);
        Ok(Session { history, staged: staged.map(|(prompt, _)| prompt.clone()) })
    }

    fn session(&self) -> Session {
        self.expected.state().clone().expect("the session should exist")
    }
}
