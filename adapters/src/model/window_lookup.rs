//! Asks a model's own server for its context window.

use std::{sync::Arc, time::Duration};

use onbook_protocol::Text;
use reqwest::{Method, Request, StatusCode, Url, header::HeaderMap};
use serde::Deserialize;
use serde_json::Value;

use super::http::{Endpoint, execute, read_up_to};

/// For all the routes together. A turn waits for the first lookup.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// A gateway's list of models has a few megabytes.
const MAX_BODY_BYTES: usize = 8 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WindowRoute {
    /// `/v1/models`
    ModelList,
    /// `/v1/models/NAME`, which also knows aliases.
    OneModel,
    /// llama.cpp's `/props`. That server answers to any model name.
    LlamaProps,
    /// Ollama's `/api/ps`. Its other routes give the trained maximum, which it seldom allocates.
    OllamaLoaded,
    /// LM Studio's `/api/v1/models`, where each loaded instance has its own size.
    LmStudioLoaded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowAnswer {
    Stated(u64),
    NotStated,
    /// The server states it only while the model is in memory.
    NotLoaded,
    Failed,
}

pub struct WindowLookup {
    pub endpoint: Arc<Endpoint>,
    pub headers: HeaderMap,
    pub model: Text,
    pub routes: &'static [WindowRoute],
}

impl WindowLookup {
    pub async fn run(self) -> WindowAnswer {
        let ask_each = async {
            for route in self.routes {
                match self.ask(*route).await.unwrap_or(WindowAnswer::Failed) {
                    WindowAnswer::NotStated => {}
                    answer => return answer,
                }
            }
            WindowAnswer::NotStated
        };
        tokio::time::timeout(LOOKUP_TIMEOUT, ask_each).await.unwrap_or(WindowAnswer::Failed)
    }

    async fn ask(&self, route: WindowRoute) -> Option<WindowAnswer> {
        let mut request =
            Request::new(Method::GET, route.url(self.endpoint.base_url(), &self.model));
        *request.headers_mut() = self.headers.clone();
        let mut response = execute(request).await.ok()?;
        let mut body = Vec::new();
        read_up_to(&mut response, &mut body, MAX_BODY_BYTES).await;
        match response.status() {
            StatusCode::OK => Some(route.read(&body, &self.model)),
            StatusCode::NOT_IMPLEMENTED => Some(WindowAnswer::NotStated),
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => None,
            _ => Some(WindowAnswer::NotStated),
        }
    }
}

impl WindowRoute {
    /// Only the path differs from `base`, so the key goes to no other server.
    fn url(self, base: &Url, model: &str) -> Url {
        let (is_beside_v1, segments): (_, &[&str]) = match self {
            Self::ModelList => (false, &["models"]),
            Self::OneModel => (false, &["models", model]),
            Self::LlamaProps => (true, &["props"]),
            Self::OllamaLoaded => (true, &["api", "ps"]),
            Self::LmStudioLoaded => (true, &["api", "v1", "models"]),
        };
        let mut url = base.clone();
        let path = base.path().trim_end_matches('/');
        url.set_path(path.strip_suffix("/v1").filter(|_| is_beside_v1).unwrap_or(path));
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    fn read(self, body: &[u8], model: &str) -> WindowAnswer {
        let tokens = match self {
            Self::ModelList => {
                let list = serde_json::from_slice(body).map_or(Vec::new(), |it: ModelList| it.data);
                // OpenRouter does not list variants such as `NAME:nitro`.
                let names = [model, model.rsplit_once(':').map_or(model, |(name, _)| name)];
                let entry = names.iter().find_map(|name| list.iter().find(|it| it.id == **name));
                entry.and_then(ModelEntry::window)
            }
            Self::OneModel => {
                serde_json::from_slice(body).ok().and_then(|entry: ModelEntry| entry.window())
            }
            Self::LlamaProps => {
                let props: Value = serde_json::from_slice(body).unwrap_or_default();
                props["default_generation_settings"]["n_ctx"].as_u64()
            }
            Self::OllamaLoaded => {
                let json: Value = serde_json::from_slice(body).unwrap_or_default();
                let Some(loaded) = json["models"].as_array() else {
                    return WindowAnswer::NotStated;
                };
                let names = [model.to_owned(), format!("{model}:latest")];
                match loaded.iter().find(|it| names.iter().any(|name| it["name"] == **name)) {
                    Some(entry) => entry["context_length"].as_u64(),
                    None => return WindowAnswer::NotLoaded,
                }
            }
            Self::LmStudioLoaded => {
                let json: Value = serde_json::from_slice(body).unwrap_or_default();
                let listed = json["models"].as_array().into_iter().flatten();
                let instances = |entry: &Value| entry["loaded_instances"].as_array().cloned();
                let mut loaded = listed.clone().filter_map(instances).flatten();
                let entry = listed.clone().find(|entry| entry["key"] == model);
                let by_key = || instances(entry?)?.into_iter().next();
                match loaded.find(|instance| instance["id"] == model).or_else(by_key) {
                    Some(instance) => instance["config"]["context_length"].as_u64(),
                    None if entry.is_some() => return WindowAnswer::NotLoaded,
                    None => None,
                }
            }
        };
        tokens.filter(|tokens| *tokens > 0).map_or(WindowAnswer::NotStated, WindowAnswer::Stated)
    }
}

#[derive(Deserialize)]
struct ModelList {
    data: Vec<ModelEntry>,
}

/// The fields are loosely typed, so that one odd entry does not spoil a whole list.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ModelEntry {
    id: Value,
    /// llama.cpp has `n_ctx` here, beside the trained maximum.
    meta: Value,
    /// vLLM
    max_model_len: Value,
    /// OpenRouter. Its usual provider may have less than the model's `context_length`.
    top_provider: Value,
    context_length: Value,
    context_window: Value,
    /// Mistral
    max_context_length: Value,
    /// Anthropic
    max_input_tokens: Value,
}

impl ModelEntry {
    fn window(&self) -> Option<u64> {
        let stated = [
            &self.meta["n_ctx"],
            &self.max_model_len,
            &self.top_provider["context_length"],
            &self.context_length,
            &self.context_window,
            &self.max_context_length,
            &self.max_input_tokens,
        ];
        stated.into_iter().filter_map(Value::as_u64).filter(|tokens| *tokens > 0).min()
    }
}

#[cfg(test)]
mod tests {
    use super::{WindowRoute::*, *};

    #[test]
    fn every_route_is_under_the_base_url() {
        let cases = [
            ("http://a/v1/", ModelList, "http://a/v1/models"),
            ("http://a/v1?k=1", OneModel, "http://a/v1/models/..%2F..%2Fm%3F?k=1"),
            ("http://a/v1", LlamaProps, "http://a/props"),
            ("http://a/team/v1", OllamaLoaded, "http://a/team/api/ps"),
            ("http://a", LlamaProps, "http://a/props"),
        ];
        for (base, route, expected) in cases {
            assert_eq!(route.url(&Url::parse(base).unwrap(), "../../m?").as_str(), expected);
        }
    }
}
