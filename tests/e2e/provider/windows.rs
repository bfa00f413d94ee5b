//! Finding the context window that a server states.

use futures_util::future::join_all;
use onbook::model::Model;
use serde_json::{Value, json};

use super::{Fixture, ask};
use crate::support::mock::{Mock, Reply};

fn page(body: Value) -> Reply {
    Reply::status(200, body)
}

fn list(mut entry: Value) -> Value {
    entry["id"] = "mock".into();
    json!({"data": [{"id": "other", "max_model_len": 7, "meta": "odd"}, entry]})
}

#[tokio::test]
async fn each_servers_real_window_is_read_and_never_the_trained_maximum() {
    let loaded = |name| json!({"models": [{"name": name, "context_length": 4096}]});
    let studio = |instances: Value| json!({"models": [{"key": "mock", "max_context_length": 9000, "loaded_instances": instances}]});
    let routed = json!({"context_length": 9000, "top_provider": {"context_length": 4096}});
    for (path, body, expected) in [
        ("/v1/models", list(json!({"meta": {"n_ctx": 4096, "n_ctx_train": 9000}})), Some(4096)),
        ("/v1/models", list(json!({"meta": {"n_ctx_train": 9000}})), None),
        ("/v1/models", list(json!({"max_model_len": 4096})), Some(4096)),
        ("/v1/models", list(routed), Some(4096)),
        ("/v1/models", list(json!({"max_context_length": 4096})), Some(4096)),
        ("/v1/models", list(json!({"context_length": -1, "max_model_len": 0})), None),
        ("/v1/models", json!("<html>"), None),
        ("/props", json!({"default_generation_settings": {"n_ctx": 4096}}), Some(4096)),
        ("/api/ps", loaded("mock:latest"), Some(4096)),
        ("/api/ps", loaded("mock:70b"), None),
        ("/api/v1/models", studio(json!([{"config": {"context_length": 4096}}])), Some(4096)),
        ("/api/v1/models", studio(json!([])), None),
    ] {
        let mock = Mock::start().await;
        mock.serve(path, page(body.clone()));
        assert_eq!(mock.model().stated_window().await, expected, "{body}");
        assert_eq!(mock.anthropic().stated_window().await, expected, "{body}");
    }
}

#[tokio::test]
async fn anthropics_models_route_is_asked_with_the_key() {
    let mock = Mock::start().await;
    mock.serve("/v1/models/mock", page(json!({"max_input_tokens": 1_000_000, "max_tokens": 9})));
    assert_eq!(mock.anthropic().api_key("sk-test").stated_window().await, Some(1_000_000));
    let [(_, headers)] = &mock.lookups()[..] else { panic!("expected one lookup") };
    assert_eq!([&headers["x-api-key"], &headers["anthropic-version"]], ["sk-test", "2023-06-01"]);
}

#[tokio::test]
async fn many_models_of_one_server_share_one_lookup_even_if_it_fails() {
    let stated = page(list(json!({"max_model_len": 4096})));
    for (reply, expected) in [(stated, Some(4096)), (Reply::status(503, ""), None)] {
        let mock = Mock::start().await;
        mock.serve("/v1/models", reply);
        let models = Vec::from_iter((0..500).map(|_| mock.model()));
        for _ in 0..2 {
            assert_eq!(join_all(models.iter().map(Model::stated_window)).await, [expected; 500]);
        }
        assert_eq!((mock.lookups().len(), mock.requests().len()), (1, 0));
    }
}

#[tokio::test]
async fn a_vendor_that_states_no_window_is_not_asked() {
    let mock = Mock::start().await;
    for vendor in ["openai", "azure", "gemini"] {
        assert_eq!(mock.model().vendor(vendor).unwrap().stated_window().await, None);
    }
    assert_eq!(mock.connections(), 0);
}

#[tokio::test]
async fn ollama_is_asked_again_once_a_request_has_loaded_the_model() {
    let mock = Mock::start().await;
    let model = mock.model().vendor("ollama").unwrap();
    mock.serve("/api/ps", page(json!({"models": []})));
    assert_eq!(model.stated_window().await, None);
    mock.serve("/api/ps", page(json!({"models": [{"name": "mock", "context_length": 4096}]})));
    while model.stated_window().await.is_none() {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    assert_eq!((model.stated_window().await, mock.lookups().len()), (Some(4096), 2));
}

#[tokio::test]
async fn a_lookup_that_never_ends_does_not_stop_the_turn() {
    let fixture = Fixture::start().await;
    fixture.mock.serve("/v1/models", Reply::status(200, "[").then_forever(" ".into()));
    let session = fixture.session().await;
    ask(&session, "one").await.unwrap();
    ask(&session, "two").await.unwrap();
    assert_eq!((fixture.mock.lookups().len(), fixture.mock.requests().len()), (1, 2));
}
