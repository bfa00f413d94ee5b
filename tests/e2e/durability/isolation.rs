//! Isolation between tenants, processes and sessions.

use futures_util::{StreamExt, stream};
use onbook::{AgentId, Error, ErrorCode, MessageId, PluginUpdates, Result, Session};
use onbook_actors::ports::{DeltaStream, Model, Request};

use crate::support::{
    chat::{Chat, error_code},
    faults::Op,
};

/// Calls every method of a session handle, and returns the errors.
async fn errors_of_every_method(session: &Session, at: MessageId) -> Vec<Option<Error>> {
    session.cancel().await;
    session.unload().await;
    vec![
        session.prompt("x").await.err(),
        session.steer("x").await.err(),
        session.synthetic("x", true).await.err(),
        session.subscribe().await.err(),
        session.set_mode("plan").await.err(),
        session.set_model("openai/mock").await.err(),
        session.set_plugin_updates(PluginUpdates::Frozen).await.err(),
        session.reload().await.err(),
        session.compact().await.err(),
        session.revert(at).await.err(),
        session.clear_revert().await.err(),
        session.commit_revert().await.err(),
        session.start_agent("default").await.err(),
        session.agent(AgentId::MAIN).fork().await.err(),
        session.fork().await.err(),
        session.summary().await.err(),
        session.transcript().await.err(),
        session.inspect().await.err(),
        session.usage().await.err(),
        session.export().await.err(),
        session.delete().await.err(),
    ]
}

#[tokio::test]
async fn another_tenants_session_looks_like_a_missing_one() -> Result<()> {
    let chat = Chat::start("default").await;
    let other_tenant = chat.env.runtime.tenant("rival").open().await?.sessions();
    let (turn, gate) = chat.start_held_turn("a").await;
    let foreign_handle = other_tenant.get(chat.id())?;
    let at = chat.id_of("a").await;
    let while_running = errors_of_every_method(&foreign_handle, at).await;
    assert_eq!(other_tenant.list(None, 9).await?, []);
    gate.release();
    turn.finish().await?;
    chat.unload().await;
    let while_stored = errors_of_every_method(&foreign_handle, at).await;
    assert_eq!(chat.ask("b").await, "a, ok, b");

    chat.delete().await?;
    let missing = errors_of_every_method(&chat, at).await;
    assert_eq!((&while_running, &while_stored), (&missing, &missing));
    for error in missing {
        assert_eq!(error.map(|error| error.code()), Some(ErrorCode::SessionNotFound));
    }
    Ok(())
}

#[tokio::test]
async fn two_tenants_can_have_sessions_with_the_same_id() -> Result<()> {
    let chat = Chat::start("default").await;
    let other_tenant = chat.env.runtime.tenant("rival").workspace(chat.env.files.project());
    let copy = other_tenant.open().await?.sessions().import(&chat.export().await?).await?;
    assert_eq!([chat.ask("a").await, chat.ask_in(&copy, "b").await], ["a", "b"]);
    copy.delete().await?;
    chat.unload().await;
    assert_eq!(chat.ask("c").await, "a, ok, c");
    Ok(())
}

#[tokio::test]
async fn an_import_with_a_cwd_outside_the_workspace_is_forbidden() -> Result<()> {
    let chat = Chat::start("default").await;
    let other_tenant = chat.env.runtime.tenant("rival").open().await?.sessions();
    assert_eq!(error_code(other_tenant.import(&chat.export().await?).await), ErrorCode::Forbidden);
    assert_eq!(other_tenant.list(None, 9).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_second_process_can_read_a_session_and_own_it_once_released() -> Result<()> {
    let chat = Chat::start("plan").await;
    chat.ask("a").await;
    let other_process = chat.env.second_process().await;
    let theirs = other_process.tenant.sessions().get(chat.id())?;
    assert_eq!(error_code(theirs.prompt("x").await), ErrorCode::SessionOwned);
    assert_eq!(error_code(theirs.set_mode("default").await), ErrorCode::SessionOwned);
    assert_eq!(error_code(theirs.delete().await), ErrorCode::SessionOwned);
    assert_eq!(theirs.transcript().await?, chat.transcript().await?);

    chat.unload().await;
    assert_eq!(chat.ask_in(&theirs, "b").await, "[default>plan], a, ok, b");
    assert_eq!(error_code(chat.prompt("x").await), ErrorCode::SessionOwned);
    other_process.runtime.shutdown().await?;
    assert_eq!(chat.ask("c").await, "[default>plan], a, ok, b, ok, c");
    Ok(())
}

/// Panics in `stream` if the last message is "call", or when polled if it is "stream".
struct PanickingModel<M>(M);

impl<M: Model> Model for PanickingModel<M> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        match request.messages.last().unwrap().body.text().as_str() {
            "call" => panic!("a model's panic"),
            "stream" => stream::poll_fn(|_| panic!("a stream's panic")).boxed(),
            _ => self.0.stream(request),
        }
    }
}

#[tokio::test]
async fn a_panic_fails_one_turn_and_the_session_recovers_by_replay() -> Result<()> {
    use ErrorCode::{Internal, StoreUnavailable};
    let places = [("call", Internal, "call, "), ("stream", Internal, "stream, ")];
    for (place, error, kept) in places.into_iter().chain([("store", StoreUnavailable, "")]) {
        let chat = Chat::with("plan", |builder| builder.workers(1.try_into().unwrap())).await;
        let panicking = PanickingModel(chat.env.mock.model());
        chat.env.runtime.tenant("default").model(panicking).open().await?;
        chat.faults.panic(Op::Append.with("store"));
        let other = chat.env.session().await;
        let gate = chat.env.mock.hold();
        let other_turn = other.prompt("x").await?;
        gate.reached().await;

        assert_eq!(error_code(chat.turn(place).await), error, "{place}");
        chat.faults.take_records_read();
        assert_eq!(chat.ask("a").await, format!("[default>plan], {kept}a"));
        assert_ne!(chat.faults.take_records_read(), 0);
        gate.release();
        other_turn.finish().await?;
        assert_eq!(chat.ask_in(&other, "y").await, "x, ok, y");
    }
    Ok(())
}
