//! Clients that keep queues, subagents, approvals and client tools under way on servers that fail.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    fs,
    path::Path,
    time::Duration,
};

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    acp_client::{AcpClient, prompt_params, session_params},
    mock::{Mock, RecordedRequest, Reply},
    program::with_timeout,
};

const SESSIONS: usize = 3;
/// The most prompts that a session has unfinished.
const QUEUE: usize = 2;

/// The number in `turn N` or `task N` decides what the model does. Its command appends that number to
/// the file `ran`.
fn reply(sent: &RecordedRequest) -> Reply {
    let messages = sent.messages();
    let prompt = |(at, (_, text)): (usize, &(String, String))| {
        let number = text.strip_prefix("turn ").or(text.strip_prefix("task "))?;
        Some((at, number.parse::<usize>().ok()?, text.starts_with("task")))
    };
    let (at, n, is_subagent) = messages.iter().enumerate().rev().find_map(prompt).unwrap();
    let has_called = messages[at..].iter().any(|(role, _)| role == "tool");
    match n % 4 {
        _ if has_called || n % 4 == 0 => Reply::say(&format!("answer {n}")),
        1 => Reply::call("locate", json!({"n": n})),
        2 if !is_subagent => Reply::call("task", json!({"prompt": format!("task {n}")})),
        _ => Reply::call("shell", json!({"command": command(n)})),
    }
}

/// The sleep leaves time for a fault between the effect and its result.
fn command(n: impl Display) -> String {
    format!("echo {n} >> ran; sleep 0.02")
}

pub struct TurnLoad {
    random: Rng,
    /// The numbers of the prompts that have been sent to each session.
    sessions: BTreeMap<String, Vec<usize>>,
    last_number: usize,
    /// The input of each call, by the call's arguments.
    inputs: BTreeMap<String, String>,
    approved: BTreeSet<String>,
    /// How many turns have ended in each state.
    ends: BTreeMap<String, usize>,
}

impl TurnLoad {
    pub fn new(mock: &Mock, seed: u64) -> Self {
        mock.intercept(|sent| Some(reply(sent)));
        Self {
            random: Rng::with_seed(seed),
            sessions: BTreeMap::new(),
            last_number: 0,
            inputs: BTreeMap::new(),
            approved: BTreeSet::new(),
            ends: BTreeMap::new(),
        }
    }

    pub fn any_session(&mut self) -> &str {
        self.random.choice(self.sessions.keys()).unwrap()
    }

    /// Returns while turns are under way, so that a fault can hit them.
    pub async fn run_briefly(&mut self, client: &mut AcpClient) {
        for _ in 0..self.random.u8(1..4) {
            self.send_prompts(client, QUEUE).await;
            self.answer_inputs(client).await;
            sleep(Duration::from_millis(self.random.u64(..40))).await;
        }
    }

    /// Checks that no command ran twice or without its approval, and returns a summary.
    pub fn check_commands(mut self, project: &Path) -> String {
        let ran = fs::read_to_string(project.join("ran")).expect("no command has run");
        for command in ran.lines().map(command) {
            assert!(self.approved.remove(&command), "{command} ran twice, or without approval");
        }
        format!(
            "{:?}, {} inputs, {} commands ran, {} approved ones were cut off",
            self.ends,
            self.inputs.len(),
            ran.lines().count(),
            self.approved.len()
        )
    }

    pub async fn create_sessions(&mut self, client: &mut AcpClient) {
        for _ in 0..SESSIONS {
            let params = json!({"cwd": client.cwd, "mcpServers": []});
            let created = call(client, "session/new", params).await;
            let id = created["sessionId"].as_str().unwrap().to_owned();
            let tools = json!([{"name": "locate", "effect": "read"}]);
            call(client, "_onbook/session/set_tools", json!({"sessionId": id, "tools": tools}))
                .await;
            self.sessions.insert(id, Vec::new());
        }
    }

    /// Fills each queue up to `queue`, and sends every unfinished prompt again, since a fault may have
    /// lost it. Returns how many there are.
    async fn send_prompts(&mut self, client: &mut AcpClient, queue: usize) -> usize {
        let mut total = 0;
        for (id, numbers) in &mut self.sessions {
            let turns = turns(client, id).await;
            let has_ended = |n: &usize| {
                let key = n.to_string();
                turns.iter().any(|turn| turn["key"] == key && is_over(turn))
            };
            let mut unfinished = Vec::from_iter(numbers.iter().copied().filter(|n| !has_ended(n)));
            while unfinished.len() < queue {
                self.last_number += 1;
                numbers.push(self.last_number);
                unfinished.push(self.last_number);
            }
            total += unfinished.len();
            for n in unfinished {
                let mut params = prompt_params(id, &format!("turn {n}"));
                params["_meta"] = json!({"onbook": {"key": n.to_string()}});
                client.send("session/prompt", params).await;
            }
        }
        total
    }

    /// Answers some of the open inputs, and refuses some of those.
    async fn answer_inputs(&mut self, client: &mut AcpClient) {
        let page = call(client, "_onbook/input/list", json!({})).await;
        for input in page["items"].as_array().unwrap() {
            let id = input["id"].as_str().unwrap();
            let first = self.inputs.entry(input["arguments"].to_string()).or_insert(id.to_owned());
            assert_eq!(first, id, "a call was asked about twice");
            let answer = match input["arguments"]["command"].as_str() {
                _ if self.random.u8(..3) == 0 => continue,
                None => json!({"id": id, "result": "Oslo"}),
                Some(_) if self.random.u8(..4) == 0 => json!({"id": id, "allow": false}),
                Some(command) => {
                    self.approved.insert(command.to_owned());
                    json!({"id": id, "allow": true})
                }
            };
            call(client, "_onbook/input/answer", answer).await;
        }
    }

    /// Lets every turn end, and checks that each has ended once.
    pub async fn finish_sessions(&mut self, client: &mut AcpClient) {
        with_timeout(async {
            while self.send_prompts(client, 0).await > 0 {
                self.answer_inputs(client).await;
                // Nothing announces the end of a turn that no connection has sent.
                sleep(Duration::from_millis(50)).await;
            }
        })
        .await;
        for (id, numbers) in std::mem::take(&mut self.sessions) {
            let turns = turns(client, &id).await;
            assert_eq!(turns.len(), numbers.len(), "{turns:#?}");
            for turn in turns {
                let state = turn["state"].as_str().unwrap();
                if state == "interrupted" {
                    assert!(turn["error"].to_string().contains("three times"), "{turn}");
                } else {
                    let answer = format!("answer {}", turn["key"].as_str().unwrap());
                    assert_eq!((state, &turn["text"]), ("done", &json!(answer)), "{turn}");
                }
                *self.ends.entry(state.to_owned()).or_default() += 1;
            }
            let mut texts = client.transcript(&id).await;
            texts.retain(|text| text.starts_with("user: ") || text.starts_with("model: answer"));
            assert_eq!(BTreeSet::from_iter(&texts).len(), texts.len(), "{texts:#?}");
        }
    }
}

/// Repeats a request while the cluster is recovering.
async fn call(client: &mut AcpClient, method: &str, params: Value) -> Value {
    with_timeout(async {
        loop {
            let id = client.send(method, params.clone()).await;
            let error = match client.response(id).await {
                Ok(result) => return result,
                Err(error) => error,
            };
            let code = error["data"]["code"].as_str().unwrap();
            assert!(["store-unavailable", "owner-lost"].contains(&code), "{method}: {error}");
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await
}

async fn turns(client: &mut AcpClient, session: &str) -> Vec<Value> {
    let mut page = call(client, "_onbook/turn/list", session_params(session)).await;
    serde_json::from_value(page["items"].take()).unwrap()
}

fn is_over(turn: &Value) -> bool {
    !["queued", "running", "waiting"].contains(&turn["state"].as_str().unwrap())
}
