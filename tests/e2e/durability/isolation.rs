//! What one tenant, process or session does never reaches another.

use futures_util::{StreamExt, stream};
use onbook::{AgentId, Error, ErrorCode, MessageId, PluginUpdates, Result, Session};
use onbook_actors::ports::{DeltaStream, Model, Request};

use crate::support::{
    chat::{Chat, code},
    faults::Op,
};

/// Tries everything that a handle offers, and gives the errors.
async fn errors(session: &Session, at: MessageId) -> Vec<Option<Error>> {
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
async fn to_another_tenant_a_session_answers_as_one_that_does_not_exist() -> Result<()> {
    let chat = Chat::start("default").await;
    let rival = chat.world.runtime.tenant("rival").open().await?.sessions();
    let (turn, gate) = chat.begin("a").await;
    let stranger = rival.get(chat.id())?;
    let at = chat.id_of("a").await;
    let while_running = errors(&stranger, at).await;
    assert_eq!(rival.list(None, 9).await?, []);
    gate.release();
    turn.finish().await?;
    chat.unload().await;
    let while_stored = errors(&stranger, at).await;
    assert_eq!(chat.ask("b").await, "a, ok, b");

    chat.delete().await?;
    let missing = errors(&chat, at).await;
    assert_eq!((&while_running, &while_stored), (&missing, &missing));
    for error in missing {
        assert_eq!(error.map(|error| error.code()), Some(ErrorCode::SessionNotFound));
    }
    Ok(())
}

#[tokio::test]
async fn two_tenants_can_hold_sessions_with_one_id() -> Result<()> {
    let chat = Chat::start("default").await;
    let rival = chat.world.runtime.tenant("rival").workspace(chat.world.files.project());
    let copy = rival.open().await?.sessions().import(&chat.export().await?).await?;
    assert_eq!([chat.ask("a").await, chat.ask_in(&copy, "b").await], ["a", "b"]);
    copy.delete().await?;
    chat.unload().await;
    assert_eq!(chat.ask("c").await, "a, ok, c");
    Ok(())
}

#[tokio::test]
async fn an_import_cannot_lead_a_tenant_out_of_its_workspace() -> Result<()> {
    let chat = Chat::start("default").await;
    let rival = chat.world.runtime.tenant("rival").open().await?.sessions();
    assert_eq!(code(rival.import(&chat.export().await?).await), ErrorCode::Forbidden);
    assert_eq!(rival.list(None, 9).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_second_process_can_read_a_session_but_owns_it_only_once_it_is_let_go() -> Result<()> {
    let chat = Chat::start("plan").await;
    chat.ask("a").await;
    let neighbour = chat.world.neighbour().await;
    let theirs = neighbour.tenant.sessions().get(chat.id())?;
    assert_eq!(code(theirs.prompt("x").await), ErrorCode::SessionOwned);
    assert_eq!(code(theirs.set_mode("default").await), ErrorCode::SessionOwned);
    assert_eq!(code(theirs.delete().await), ErrorCode::SessionOwned);
    assert_eq!(theirs.transcript().await?, chat.transcript().await?);

    chat.unload().await;
    assert_eq!(chat.ask_in(&theirs, "b").await, "[default>plan], a, ok, b");
    assert_eq!(code(chat.prompt("x").await), ErrorCode::SessionOwned);
    neighbour.runtime.shutdown().await?;
    assert_eq!(chat.ask("c").await, "[default>plan], a, ok, b, ok, c");
    Ok(())
}

/// Panics at the call, or in mid-stream, if the last message says so.
struct Brittle<M>(M);

impl<M: Model> Model for Brittle<M> {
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
async fn a_panic_ends_one_turn_and_the_session_returns_by_replay() -> Result<()> {
    use ErrorCode::{Internal, StoreUnavailable};
    let places = [("call", Internal, "call, "), ("stream", Internal, "stream, ")];
    for (place, error, kept) in places.into_iter().chain([("store", StoreUnavailable, "")]) {
        let chat = Chat::with("plan", |builder| builder.workers(1.try_into().unwrap())).await;
        let brittle = Brittle(chat.world.mock.model());
        chat.world.runtime.tenant("default").model(brittle).open().await?;
        chat.faults.panic(Op::Append.with("store"));
        let other = chat.world.session().await;
        let gate = chat.world.mock.hold();
        let bystander = other.prompt("x").await?;
        gate.reached().await;

        assert_eq!(code(chat.turn(place).await), error, "{place}");
        chat.faults.take_records_read();
        assert_eq!(chat.ask("a").await, format!("[default>plan], {kept}a"));
        assert_ne!(chat.faults.take_records_read(), 0);
        gate.release();
        bystander.finish().await?;
        assert_eq!(chat.ask_in(&other, "y").await, "x, ok, y");
    }
    Ok(())
}
