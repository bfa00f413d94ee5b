//! Random operations on one session.

use onbook::{AgentId, Result};
use onbook_protocol::TurnEnd;

use super::{
    SessionClient,
    choices::{
        any_agent, any_mode, any_plugin_updates, any_profile, may_add_agent, may_add_session,
    },
    client::ensure_session_stored,
    user_message_number,
};
use crate::{
    checks::observed::KeyedPrompt,
    fakes::client_tool,
    random::{one_in, pick},
    trace::cover,
    world::{options, reference, unique_number},
};

pub async fn prompt(session: &SessionClient) -> Result<()> {
    session.run_turn(any_agent(session)).await.map(drop)
}

/// Nobody waits for this turn, so its session can leave memory while it waits for an input.
pub async fn prompt_and_leave(session: &SessionClient) -> Result<()> {
    session.start_turn(any_agent(session)).await.map(drop)
}

/// Sends a new key, or an earlier one again, which now and then comes with another prompt.
pub async fn prompt_with_key(session: &SessionClient) -> Result<()> {
    let earlier = reference(|it| it.session(session.id()).observed.keyed_prompts.clone());
    let prompt = if earlier.is_empty() || one_in(3) {
        let key = format!("key {}", unique_number());
        KeyedPrompt { key, agent: any_agent(session), text: session.user_message() }
    } else if one_in(5) {
        KeyedPrompt { text: session.user_message(), ..pick(&earlier) }
    } else {
        pick(&earlier)
    };
    session.run_keyed_turn(prompt).await
}

/// Resumes an interrupted turn, or follows one that has not ended.
pub async fn resume_turn(session: &SessionClient) -> Result<()> {
    let turns = reference(|reference| {
        let all = reference.session(session.id()).turns.all.iter();
        let all = all.filter(|(_, turn)| matches!(turn.end, None | Some(TurnEnd::Interrupted(_))));
        Vec::from_iter(all.map(|(id, _)| *id))
    });
    if turns.is_empty() { Ok(()) } else { session.checked_resume_turn(pick(&turns)).await }
}

pub async fn set_client_tools(session: &SessionClient) -> Result<()> {
    session.set_client_tools((options().has_client_tools && !one_in(3)).then(client_tool)).await
}

/// Enough turns to fill the context window and to make a snapshot due.
pub async fn many_prompts(session: &SessionClient) -> Result<()> {
    for _ in 0..6 {
        session.run_turn(AgentId::MAIN).await?;
    }
    Ok(())
}

pub async fn cancel(session: &SessionClient) -> Result<()> {
    session.cancel().await;
    Ok(())
}

pub async fn steer(session: &SessionClient) -> Result<()> {
    session.checked_steer().await
}

pub async fn synthetic(session: &SessionClient) -> Result<()> {
    session.checked_synthetic(one_in(2)).await
}

pub async fn set_mode(session: &SessionClient) -> Result<()> {
    session.checked_set_mode(any_mode()).await
}

pub async fn set_plugin_updates(session: &SessionClient) -> Result<()> {
    session.checked_set_plugin_updates(any_plugin_updates()).await
}

pub async fn set_profile(session: &SessionClient) -> Result<()> {
    session.checked_set_profile(any_profile()).await
}

pub async fn reload(session: &SessionClient) -> Result<()> {
    session.checked_reload().await
}

pub async fn compact(session: &SessionClient) -> Result<()> {
    session.agent(any_agent(session)).compact().await
}

/// Reverts to any prompt: a visible one, one behind a checkpoint, one that was already reverted, or
/// another agent's.
pub async fn revert(session: &SessionClient) -> Result<()> {
    let mut prompts = reference(|reference| reference.session(session.id()).all_messages.clone());
    prompts.retain(|message| user_message_number(&message.text).is_some());
    if !prompts.is_empty() {
        session.revert(pick(&prompts).id).await?;
    }
    Ok(())
}

pub async fn clear_revert(session: &SessionClient) -> Result<()> {
    session.clear_revert().await.map(drop)
}

pub async fn commit_revert(session: &SessionClient) -> Result<()> {
    session.commit_revert().await
}

pub async fn fork(session: &SessionClient) -> Result<()> {
    if may_add_session(session.tenant) {
        ensure_session_stored(session.fork().await?.id());
        cover("session forked");
    }
    Ok(())
}

pub async fn start_agent(session: &SessionClient) -> Result<()> {
    if may_add_agent(session) {
        session.start_agent(any_profile()).await?;
    }
    Ok(())
}

pub async fn fork_agent(session: &SessionClient) -> Result<()> {
    if may_add_agent(session) {
        session.agent(any_agent(session)).fork().await?;
        cover("agent forked");
    }
    Ok(())
}

pub async fn end_agent(session: &SessionClient) -> Result<()> {
    match any_agent(session) {
        AgentId::MAIN => Ok(()),
        agent => session.agent(agent).end().await,
    }
}

pub async fn unload(session: &SessionClient) -> Result<()> {
    session.unload().await;
    Ok(())
}
