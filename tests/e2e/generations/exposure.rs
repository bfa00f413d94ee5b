//! Which sessions, requests and calls were made under a generation.

use std::collections::BTreeSet;

use onbook::{
    Approval, Event, Plugin,
    PluginUpdates::{Append, Frozen, Live},
    Result, SessionId,
};
use serde_json::json;

use super::session_that;
use crate::support::{chat::Chat, env::TestEnv, faults::Op, mock::Reply};

/// Each exposed session, with its number of requests.
async fn exposed(env: &TestEnv, generation: u64) -> BTreeSet<(SessionId, usize)> {
    let all = env.tenant.plugins().exposure(generation, None, 100).await.unwrap();
    all.into_iter().map(|it| (it.session_id, it.requests.len())).collect()
}

#[tokio::test]
async fn a_request_counts_for_the_generation_that_the_model_was_told_of() -> Result<()> {
    let env = TestEnv::start().await;
    env.install("kit", "@good").await;
    let live = session_that(&env, Live).await;
    let append = session_that(&env, Append).await;
    let frozen_before = session_that(&env, Frozen).await;
    env.install("kit", "@bad").await;
    let frozen_during = session_that(&env, Frozen).await;
    env.session().await;
    let all = [&live, &append, &frozen_before, &frozen_during];
    for session in all {
        env.ask(session, "Hi").await;
    }
    live.fork().await?;
    env.tenant.plugins().rollback(None).await?;
    for session in all {
        env.ask(session, "Again").await;
    }
    let expected = [(&live, 1), (&append, 1), (&frozen_during, 2)];
    assert_eq!(exposed(&env, 2).await, expected.map(|(it, count)| (it.id().clone(), count)).into());
    assert_eq!(env.mock.requests().iter().filter(|it| it.text().contains("@bad")).count(), 4);

    let other = TestEnv::start().await;
    other.install("unrelated", "@one").await;
    other.install("unrelated", "@two").await;
    let imported = other.tenant.sessions().import(&live.export().await?).await?;
    other.ask(&imported, "Hi").await;
    assert_eq!(exposed(&other, 2).await, [(imported.id().clone(), 1)].into());
    Ok(())
}

#[tokio::test]
async fn a_turn_that_began_earlier_is_found_with_its_calls_and_older_sessions_are_not_read()
-> Result<()> {
    let chat = Chat::start("default").await;
    let env = &chat.env;
    let idle = env.session().await;
    env.ask(&idle, "Hi").await;
    let session = env.create(env.options().user("ann")).await;
    let write = |path| Reply::call("write", json!({"path": path, "content": "x"}));
    chat.script([write("early"), write("late")]);
    let mut turn = session.prompt("Write").await?;
    let mut answers = [Approval::AllowOnce, Approval::Reject].into_iter();
    while let Some(event) = turn.next().await {
        if let Event::Permission(permission) = event {
            chat.clock.add_minutes(60);
            env.install("kit", "@bad").await;
            permission.answer(answers.next().unwrap());
        }
    }
    turn.finish().await?;

    chat.faults.take_calls();
    let [found] = &env.tenant.plugins().exposure(1, None, 10).await?[..] else { panic!() };
    let read = chat.faults.take_calls().into_iter().filter(|it| it.op == Op::Read);
    assert_eq!(Vec::from_iter(read.flat_map(|it| it.session)), [session.id().clone()]);
    assert_eq!((found.user.as_deref(), found.requests.len()), (Some("ann"), 2));
    let [call] = &found.calls[..] else { panic!("{found:?}") };
    assert_eq!(
        (&*call.tool, call.request_id, call.is_error),
        ("write", found.requests[0].id, Some(true))
    );
    assert!(call.arguments.contains("late"));
    Ok(())
}

#[tokio::test]
async fn pages_miss_and_repeat_no_session_that_is_used_between_them() -> Result<()> {
    let env = TestEnv::start().await;
    let mut sessions = Vec::new();
    for _ in 0..5 {
        sessions.push(env.session().await);
        env.ask(sessions.last().unwrap(), "Hi").await;
    }
    let mut listed = Vec::new();
    for session in sessions.iter().rev() {
        let page = env.tenant.plugins().exposure(0, listed.last(), 2).await?;
        listed.extend(page.into_iter().map(|it| it.session_id));
        env.ask(session, "Again").await;
    }
    assert_eq!(
        listed,
        Vec::from_iter(BTreeSet::from_iter(sessions.iter().map(|it| it.id().clone())))
    );
    Ok(())
}

#[tokio::test]
async fn a_frozen_session_is_exposed_by_the_skills_and_commands_that_it_loads() -> Result<()> {
    let env = TestEnv::start().await;
    let install = async |text| {
        let plugin = Plugin::new("kit").instructions(text).skill("tidy", "Tidies", text);
        env.tenant.plugins().install_from_memory(plugin.command("go", "Goes", text)).await
    };
    install("@good").await?;
    let by_skill = session_that(&env, Frozen).await;
    let by_command = session_that(&env, Frozen).await;
    let earlier = session_that(&env, Frozen).await;
    env.run_tool(&earlier, "skill", json!({"name": "tidy"})).await;
    install("@bad").await?;
    env.run_tool(&by_skill, "skill", json!({"name": "tidy"})).await;
    by_command.command("/go").await?.finish().await?;
    env.ask(&earlier, "Hi").await;
    assert_eq!(
        exposed(&env, 2).await,
        [by_skill, by_command].map(|it| (it.id().clone(), 1)).into()
    );
    assert_eq!(env.mock.requests().iter().filter(|it| it.text().contains("@bad")).count(), 2);
    Ok(())
}
