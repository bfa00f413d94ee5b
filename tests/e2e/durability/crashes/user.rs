//! A client with a folder of its own, and at most one session there.

use std::{collections::BTreeMap, fs, path::PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    belief::Belief,
    link::{Answer, Link},
    model::{USE_TOOLS, answer, marked, result},
    rig::Rig,
};
use crate::support::{
    editor::{about, said},
    program::column,
};

/// A session is deleted when it has this many marks, so that checking it stays cheap.
const LONGEST: usize = 48;

pub struct User<'a> {
    rig: &'a Rig,
    cwd: PathBuf,
    id: String,
    belief: Belief<Option<Session>>,
    /// The id of each prompt that has been seen, which a checkpoint may since have hidden.
    prompts: BTreeMap<String, Value>,
    /// The last answer that an acknowledged compaction has summarised, unless a revert came later.
    summarised: Option<String>,
    /// A synthetic message that was not acknowledged, and is to be sent again under the same key.
    unsent: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Session {
    history: Vec<String>,
    /// The prompt at which a revert is staged.
    staged: Option<String>,
}

impl Session {
    fn with(&self, mark: &str) -> Self {
        Self { history: [&self.history[..], &[mark.to_owned()]].concat(), ..self.clone() }
    }

    fn staged_at(&self, prompt: Option<&str>) -> Self {
        Self { staged: prompt.map(Into::into), ..self.clone() }
    }

    fn reverted(&self) -> Self {
        let kept = self.history.iter().take_while(|mark| Some(*mark) != self.staged.as_ref());
        Self { history: kept.cloned().collect(), staged: None }
    }
}

impl<'a> User<'a> {
    pub fn new(rig: &'a Rig) -> Self {
        let cwd = rig.program.files.project().join(rig.mark("user"));
        fs::create_dir(&cwd).unwrap();
        Self {
            rig,
            cwd,
            id: String::new(),
            belief: Belief::new(None),
            prompts: BTreeMap::new(),
            summarised: None,
            unsent: None,
        }
    }

    pub async fn act(&mut self, link: &Link, random: &mut Rng) -> Answer {
        let Some(session) = self.belief.state().clone() else { return self.create(link).await };
        match (random.u8(..20), &session.staged) {
            _ if session.history.len() >= LONGEST => self.delete(link).await,
            (0..6, Some(_)) => self.end_revert(link, true).await,
            (6..10, Some(_)) => self.end_revert(link, false).await,
            (0..3, None) => self.compact(link).await,
            (10..13, _) => self.revert(link, random.usize(..4)).await,
            (13..15, _) => self.note(link).await,
            (15.., _) => self.turn(link, USE_TOOLS).await,
            // The longer of these are stored by hash.
            _ => self.turn(link, &"Go on. ".repeat(random.usize(..200))).await,
        }
    }

    /// Checks the session against all that was acknowledged, loads it, and takes a turn in it.
    pub async fn audit(&mut self, link: &Link) -> Answer {
        self.look(link).await?;
        if self.belief.state().is_none() {
            self.create(link).await?;
        }
        let load = json!({"sessionId": self.id, "cwd": self.cwd, "mcpServers": []});
        link.call("session/load", load).await?;
        // This reads the whole log, and so checks every record and text.
        link.call("_onbook/session/requests", about(&self.id)).await?;
        if self.unsent.is_some() {
            self.note(link).await?;
        }
        self.turn(link, "").await
    }

    pub async fn look(&mut self, link: &Link) -> Answer {
        let list = link.call("session/list", json!({"cwd": self.cwd})).await?;
        let found = match column(&list["sessions"], "sessionId")[..] {
            [] => None,
            [id] => Some(self.read(link, id).await?),
            _ => panic!("one creation made several sessions: {list}"),
        };
        let kept = found.iter().flat_map(|session| session.reverted().history);
        for mark in kept.filter(|mark| mark.starts_with("result")) {
            let file = fs::read_to_string(self.cwd.join(mark.replace("result", "prompt")));
            assert_eq!(file.ok(), Some(format!("@{mark}")), "a tool's work is lost");
        }
        self.belief.see(found);
        Ok(())
    }

    pub async fn create(&mut self, link: &Link) -> Answer {
        self.prompts.clear();
        self.belief.expect([Some(Session::default())]);
        let answer = link.call("session/new", json!({"cwd": self.cwd, "mcpServers": []})).await;
        let created = self.belief.hear(self.rig.count("session/new", answer))?;
        self.id = created["sessionId"].as_str().unwrap().to_owned();
        Ok(())
    }

    pub async fn delete(&mut self, link: &Link) -> Answer {
        self.summarised = None;
        self.change(link, "session/delete", about(&self.id), [None]).await
    }

    /// Also checks the requests that it leads to, even if it is not acknowledged.
    pub async fn turn(&mut self, link: &Link, words: &str) -> Answer {
        let prompt = self.rig.mark("prompt");
        let start = self.session().reverted();
        let mut asking = vec![start.with(&prompt)];
        let mut kind = "session/prompt";
        if words == USE_TOOLS {
            asking.push(asking[0].with(&result(&prompt)));
            kind = "session/prompt, with tools";
        }
        let end = asking[asking.len() - 1].with(&answer(&prompt));
        self.belief.expect([&[start], &asking[..], &[end]].concat().into_iter().map(Some));

        let sent = self.rig.plugins.borrow().now();
        let ended =
            link.call("session/prompt", said(&self.id, &format!("@{prompt} {words}"))).await;
        let requests = self.rig.model.take(&prompt);
        for (request, expected) in requests.iter().zip(&asking) {
            assert_eq!(request.history, expected.history, "the model was told another past");
            let plugins = request.plugins.iter().cloned().collect();
            self.rig.plugins.borrow().allows_since(sent, &plugins);
        }
        let ended = self.belief.hear(self.rig.count(kind, ended))?;
        assert_eq!((&ended["stopReason"], requests.len()), (&json!("end_turn"), asking.len()));
        Ok(())
    }

    pub async fn note(&mut self, link: &Link) -> Answer {
        let mark = self.unsent.take();
        let session = self.session();
        let mark = self.unsent.insert(mark.unwrap_or_else(|| self.rig.mark("note")));
        let next = if session.history.contains(mark) { session } else { session.with(mark) };
        let params = json!({"sessionId": self.id, "text": format!("@{mark}"), "id": mark});
        self.change(link, "_onbook/session/synthetic", params, [Some(next)]).await?;
        self.unsent = None;
        Ok(())
    }

    pub async fn compact(&mut self, link: &Link) -> Answer {
        self.change(link, "_onbook/session/compact", about(&self.id), []).await?;
        self.summarised = self.session().history.into_iter().rfind(|it| it.starts_with("answer"));
        Ok(())
    }

    /// Stages a revert that takes back the last prompt and `more` before it, if there are so many.
    pub async fn revert(&mut self, link: &Link, more: usize) -> Answer {
        self.look(link).await?;
        let session = self.session();
        let mut known = session.history.iter().filter_map(|it| self.prompts.get_key_value(it));
        let Some((prompt, id)) = known.nth_back(more) else { return Ok(()) };
        let params = json!({"sessionId": self.id, "messageId": id});
        let states = [None, Some(prompt.as_str())].map(|at| Some(session.staged_at(at)));
        self.summarised = None;
        self.change(link, "_onbook/session/revert", params, states).await
    }

    async fn end_revert(&mut self, link: &Link, commits: bool) -> Answer {
        let (method, next) = if commits {
            ("_onbook/session/revert_commit", self.session().reverted())
        } else {
            ("_onbook/session/revert_clear", self.session().staged_at(None))
        };
        self.change(link, method, about(&self.id), [Some(next)]).await
    }

    async fn change(
        &mut self,
        link: &Link,
        method: &'static str,
        params: Value,
        states: impl IntoIterator<Item = Option<Session>>,
    ) -> Answer {
        self.belief.expect(states);
        self.belief.hear(self.rig.count(method, link.call(method, params).await)).map(drop)
    }

    async fn read(&mut self, link: &Link, id: &str) -> Answer<Session> {
        id.clone_into(&mut self.id);
        let transcript = link.call("_onbook/session/transcript", about(id)).await?;
        let description = link.call("_onbook/session/describe", about(id)).await?;
        let mut history = Vec::new();
        for message in transcript["messages"].as_array().unwrap() {
            let marks = marked(message["text"].as_str().unwrap());
            if message["origin"] == "user" {
                self.prompts.insert(marks[0].clone(), message["id"].clone());
            }
            let is_due = self.summarised.as_ref().is_some_and(|answer| marks.contains(answer));
            assert!(!is_due || message["origin"] == "checkpoint", "a compaction is lost");
            history.extend(marks);
        }
        let staged = self.prompts.iter().find(|(_, id)| **id == description["stagedRevert"]);
        Ok(Session { history, staged: staged.map(|(prompt, _)| prompt.clone()) })
    }

    fn session(&self) -> Session {
        self.belief.state().clone().expect("there is a session")
    }
}
