//! The mock model's behaviour. Every message has a marker such as `@prompt7`, and a summary repeats
//! the markers that it replaces, so any request shows the session's whole history.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::json;

use crate::support::{
    markers::markers,
    mock::{Mock, Reply},
};

/// A prompt with this text makes the model write a file named after the prompt and read it back.
pub const USE_TOOLS: &str = "Use tools.";

pub struct MarkerModel(Arc<Mutex<BTreeMap<String, Vec<Request>>>>);

pub struct Request {
    pub history: Vec<String>,
    pub plugins: Vec<String>,
}

impl MarkerModel {
    pub fn install(mock: &Mock) -> Self {
        let requests = Arc::<Mutex<BTreeMap<_, Vec<_>>>>::default();
        let recorded = requests.clone();
        mock.intercept(move |sent| {
            let texts = sent.texts();
            let history = marker_list(&texts.join(" "));
            let last = texts.last().unwrap();
            if last.contains("write a summary") {
                return Some(Reply::say(&format!("In short:\n@{}", history.join("\n@"))));
            }
            let prompt = history.iter().rfind(|it| it.starts_with("prompt")).unwrap().clone();
            let request = Request { history, plugins: marker_list(&sent.system()) };
            recorded.lock().entry(prompt.clone()).or_default().push(request);
            Some(if last.contains(USE_TOOLS) {
                let write = json!({"path": prompt, "content": format!("@{}", result(&prompt))});
                Reply::calls([("write", write), ("read", json!({"path": prompt}))])
            } else {
                Reply::say(&format!("It is @{}", answer(&prompt)))
            })
        });
        Self(requests)
    }

    /// The requests of the turn that `prompt` began.
    pub fn take(&self, prompt: &str) -> Vec<Request> {
        self.0.lock().remove(prompt).unwrap_or_default()
    }
}

pub fn marker_list(text: &str) -> Vec<String> {
    markers(text).split_whitespace().map(Into::into).collect()
}

pub fn result(prompt: &str) -> String {
    prompt.replace("prompt", "result")
}

pub fn answer(prompt: &str) -> String {
    prompt.replace("prompt", "answer")
}
