//! Audio and files in prompts.

use serde_json::{Value, json};

use super::start;
use crate::support::{
    acp_client::{AcpClient, session_params},
    mock::{Api, Mock, Reply},
    program::Program,
};

fn audio(kind: &str, data: &str) -> Value {
    json!({"type": "audio", "mimeType": kind, "data": data})
}

fn file(name: &str, kind: &str, data: &str) -> Value {
    let uri = format!("file:///{name}");
    json!({"type": "resource", "resource": {"uri": uri, "mimeType": kind, "blob": data}})
}

fn omitted_block(what: &str) -> Value {
    json!({"type": "text", "text": format!("[Left out, as the model cannot take it: {what}]")})
}

fn mixed_media() -> [Value; 4] {
    let zip = file("a\".zip", "application/zip", "DDDD");
    [
        audio("audio/mpeg", "AAAA"),
        audio("audio/ogg", "BBBB"),
        zip,
        file("a.pdf", "application/pdf", "CCCC"),
    ]
}

async fn send_prompt(client: &mut AcpClient, id: &str, prompt: &[Value]) {
    let result = client.ok("session/prompt", json!({"sessionId": id, "prompt": prompt})).await;
    assert_eq!(result["stopReason"], "end_turn");
}

#[tokio::test]
async fn chat_completions_receives_audio_and_pdfs_and_load_replays_all_media() {
    let (onbook, mut client, id) = start("").await;
    send_prompt(&mut client, &id, &mixed_media()).await;
    let expected = json!([
        {"type": "input_audio", "input_audio": {"format": "mp3", "data": "AAAA"}},
        omitted_block("audio/ogg"),
        omitted_block("application/zip from file:///a\".zip"),
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,CCCC"}},
    ]);
    assert_eq!(onbook.mock.last().json()["messages"][1]["content"], expected);

    client.ok("session/close", session_params(&id)).await;
    client.inbox.clear();
    client.load(&id).await;
    for block in mixed_media() {
        assert_eq!(client.update("user_message_chunk").await["content"], block);
    }
}

#[tokio::test]
async fn anthropic_receives_pdfs_and_placeholders_for_other_media() {
    let onbook = Program::new().await;
    let mock = Mock::start_for(Api::Anthropic).await;
    let call = onbook.run(&format!("acp --model anthropic/mock --base-url {}", mock.url()));
    let mut client = AcpClient::connect(call, onbook.files.project()).await;
    let id = client.session().await;
    send_prompt(&mut client, &id, &mixed_media()).await;
    let source = json!({"type": "base64", "media_type": "application/pdf", "data": "CCCC"});
    let expected = json!([
        omitted_block("audio/mpeg"),
        omitted_block("audio/ogg"),
        omitted_block("application/zip from file:///a\".zip"),
        {"type": "document", "title": "a.pdf", "source": source, "cache_control": {"type": "ephemeral"}},
    ]);
    assert_eq!(mock.last().json()["messages"][0]["content"], expected);
}

#[tokio::test]
async fn base64_is_normalised_and_a_text_file_is_sent_as_text() {
    let (onbook, mut client, id) = start("").await;
    let prompt = [audio("Audio/WAV; rate=8000", "AAAA\r\nAA"), file("a", "text/plain", "aGk=")];
    send_prompt(&mut client, &id, &prompt).await;
    let expected = json!([
        {"type": "input_audio", "input_audio": {"format": "wav", "data": "AAAAAA=="}},
        {"type": "text", "text": "Resource at \"file:///a\":\n```\nhi\n```"},
    ]);
    assert_eq!(onbook.mock.last().json()["messages"][1]["content"], expected);
}

#[tokio::test]
async fn bad_media_are_refused_with_the_cause_and_never_stored() {
    let (_onbook, mut client, id) = start("").await;
    for (block, cause) in [
        (audio("audio/wav", "data:audio/wav;base64,AAAA"), "is not base64"),
        (json!({"type": "image", "mimeType": "image/png", "data": "A"}), "is not base64"),
        (audio("audio/wav", " "), "is empty"),
        (audio("wav", "AAAA"), "is not a media type"),
        (audio("application/pdf", "AAAA"), "neither an image nor audio"),
        (file("a", "application/\"pdf", "AAAA"), "is not a media type"),
        (file("a\nb", "application/pdf", "AAAA"), "must be one line"),
    ] {
        for method in ["session/prompt", "_session/steering"] {
            let sent = client.send(method, json!({"sessionId": id, "prompt": [block]})).await;
            let error = client.response(sent).await.unwrap_err();
            assert_eq!(error["data"]["code"], "invalid-input");
            assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
        }
    }
    assert_eq!(client.transcript(&id).await, [""; 0]);
}

#[tokio::test]
async fn a_file_rejected_by_the_provider_is_dropped_and_images_are_kept() {
    for (status, words) in
        [(400, "No such part"), (500, "audio input is not supported"), (400, "prompt is too long")]
    {
        let (onbook, mut client, id) = start("").await;
        let refusal = move || Reply::error(status, words);
        onbook.mock.intercept(move |sent| sent.text().contains("CCCC").then(refusal));
        let image = json!({"type": "image", "mimeType": "image/png", "data": "AAAA"});
        send_prompt(&mut client, &id, &[image, file("a.pdf", "application/pdf", "CCCC")]).await;
        let sent = onbook.mock.last();
        assert!(sent.texts().concat().contains("[The file \"file:///a.pdf\" was here."), "{words}");
        assert_eq!(sent.images(), 1, "{words}");
        client.prompt(&id, "again").await;
    }
}

#[tokio::test]
async fn old_audio_and_files_are_evicted_to_fit_the_byte_budget() {
    let (onbook, mut client, id) = start("limits.request_bytes = 300000").await;
    let data = "A".repeat(200_000);
    send_prompt(&mut client, &id, &[audio("audio/wav", &data)]).await;
    send_prompt(&mut client, &id, &[file("a.pdf", "application/pdf", &data)]).await;
    let texts = onbook.mock.last().texts();
    let gone = "[Audio was here. It could not be kept in the request.]";
    assert_eq!([&texts[0], &texts[2]], [gone, "[file]"]);
}
