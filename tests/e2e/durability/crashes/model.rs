//! The mock's part. All that is said has a mark such as `@prompt7`, and a summary repeats the marks
//! that it replaces, so that the whole of a session's past can be read from any request.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::json;

use crate::support::{
    marks::marks,
    mock::{Mock, Reply},
};

/// In a prompt, this has the model write a file named like the prompt and read its mark back.
pub const USE_TOOLS: &str = "Use tools.";

pub struct Model(Arc<Mutex<BTreeMap<String, Vec<Request>>>>);

pub struct Request {
    pub history: Vec<String>,
    pub plugins: Vec<String>,
}

impl Model {
    pub fn play(mock: &Mock) -> Self {
        let requests = Arc::<Mutex<BTreeMap<_, Vec<_>>>>::default();
        let noted = requests.clone();
        mock.refuse(move |sent| {
            let texts = sent.texts();
            let history = marked(&texts.join(" "));
            let last = texts.last().unwrap();
            if last.contains("write a summary") {
                return Some(Reply::say(&format!("In short:\n@{}", history.join("\n@"))));
            }
            let prompt = history.iter().rfind(|it| it.starts_with("prompt")).unwrap().clone();
            let request = Request { history, plugins: marked(&sent.system()) };
            noted.lock().entry(prompt.clone()).or_default().push(request);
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

pub fn marked(text: &str) -> Vec<String> {
    marks(text).split_whitespace().map(Into::into).collect()
}

pub fn result(prompt: &str) -> String {
    prompt.replace("prompt", "result")
}

pub fn answer(prompt: &str) -> String {
    prompt.replace("prompt", "answer")
}
