//! Calls to one session, with the checks on what their success promises.

use std::ops::Deref;

use onbook::{
    AgentId, ErrorCode, Event, InputKind, Outcome, PluginUpdates, Prompt, Result, Session,
    StopReason, Turn, TurnId,
};
use onbook_protocol::TurnEnd;
use tokio::time::{Instant, sleep};

use super::{Client, choices::any_answer, client::signed_answer};
use crate::{
    checks::{command_hooks, mutations, observed::KeyedPrompt, requests, turns},
    fakes::QUOTED_REMINDER,
    random::{below, millis_below, one_in, pick},
    trace::cover,
    world::{TenantName, reference, unique_number, versions},
};

pub struct SessionClient {
    pub tenant: TenantName,
    client: Client,
    session: Session,
}

impl SessionClient {
    pub fn new(client: &Client, session: Session) -> Self {
        Self { tenant: client.tenant_name(), client: client.clone(), session }
    }

    pub async fn run_turn(&self, agent: AgentId) -> Result<StopReason> {
        let text = self.user_message();
        let turn = self.agent(agent).prompt(&text).await?;
        self.finish_prompt(turn, &text).await
    }

    pub async fn start_turn(&self, agent: AgentId) -> Result<Turn> {
        self.agent(agent).prompt(self.user_message()).await
    }

    pub async fn run_keyed_turn(&self, prompt: KeyedPrompt) -> Result<()> {
        let KeyedPrompt { key, agent, text } = &prompt;
        let stored = reference(|reference| {
            let number = user_message_number(text).expect("a user's message has a number");
            command_hooks::prompt_repeated(reference, self.id(), self.client.process.id, number);
            let session = reference.session(self.id());
            session.observed.keyed_prompts.push(prompt.clone());
            session.turns.with_key(key)
        });
        let accepted = self.agent(*agent).prompt(Prompt::new(text).key(key)).await;
        if accepted.as_ref().is_err_and(|error| error.code() == ErrorCode::KeyReused) {
            let sent = reference(|it| it.session(self.id()).observed.keyed_prompts.clone());
            let was_reused = sent.iter().any(|it| it.key == *key && it.text != *text);
            ensure!(was_reused, "an error names its true cause", "{key} has only one prompt");
        }
        let turn = accepted?;
        reference(|it| turns::key_accepted(it.session(self.id()), (key, text), stored, turn.id()));
        self.finish_prompt(turn, text).await.map(drop)
    }

    pub async fn checked_resume_turn(&self, id: TurnId) -> Result<()> {
        reference(|reference| reference.session(self.id()).observed.resumed_by_hand.insert(id));
        match self.resume_turn(id).await {
            Ok(turn) => self.follow(turn).await.map(drop),
            Err(error) if error.code() == ErrorCode::InvalidInput => {
                let end = reference(|it| it.session(self.id()).turns.all[&id].end.clone());
                let is_over = !matches!(end, Some(TurnEnd::Interrupted(_)));
                ensure!(is_over, "an error names its true cause", "{id}: {error}");
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    pub async fn checked_steer(&self) -> Result<()> {
        let text = self.user_message();
        self.steer(&text).await?;
        self.ensure_stored(&text);
        Ok(())
    }

    pub async fn checked_synthetic(&self, wakes: bool) -> Result<()> {
        let text = message_text("host", unique_number());
        self.synthetic(&text, wakes).await?;
        self.ensure_stored(&text);
        Ok(())
    }

    pub async fn checked_set_mode(&self, mode: &str) -> Result<()> {
        let id = self.id();
        let current = reference(|it| it.session(id).modes.len() - 1);
        self.set_mode(mode).await?;
        let was_set = reference(|it| it.session(id).modes[current..].iter().any(|it| it == mode));
        ensure!(was_set, "what is acknowledged is stored", "{id} was never in {mode}");
        Ok(())
    }

    pub async fn checked_set_plugin_updates(&self, choice: PluginUpdates) -> Result<()> {
        match choice {
            PluginUpdates::Frozen => self.allow_rebinding(self.set_plugin_updates(choice)).await,
            _ => self.set_plugin_updates(choice).await,
        }
    }

    pub async fn checked_set_profile(&self, name: &str) -> Result<()> {
        let index = reference(|reference| {
            let calls = &mut reference.session(self.id()).observed.profile_calls;
            calls.push((Instant::now(), None));
            calls.len() - 1
        });
        let result = self.set_profile(name).await;
        reference(|it| {
            it.session(self.id()).observed.profile_calls[index].1 = Some(Instant::now())
        });
        result
    }

    pub async fn checked_reload(&self) -> Result<()> {
        let acknowledged = reference(|it| it.tenant(self.tenant).observed.acknowledged);
        let project = versions(self.tenant, |versions| versions.project);
        self.allow_rebinding(self.reload()).await?;
        reference(|it| {
            mutations::reload_returned(it, self.id(), self.client.process.id, acknowledged, project)
        });
        Ok(())
    }

    /// Makes a call that may rewrite the system prompt even under `append` or `frozen`.
    async fn allow_rebinding(&self, call: impl Future<Output = Result<()>>) -> Result<()> {
        let acknowledged = reference(|it| it.tenant(self.tenant).observed.acknowledged);
        reference(|reference| {
            let session = reference.session(self.id());
            session.observed.rebinding_calls.push(acknowledged);
            for agent in session.agents.values_mut() {
                agent.observed.is_pinned = false;
            }
        });
        let result = call.await;
        reference(|reference| {
            let observed = &mut reference.session(self.id()).observed;
            let own = observed.rebinding_calls.iter().position(|it| *it == acknowledged);
            observed.rebinding_calls.remove(own.expect("it was added above"));
            observed.may_rebind |= result.is_err();
        });
        result
    }

    pub fn user_message(&self) -> String {
        let number = unique_number();
        reference(|it| command_hooks::expect_hooks(it, self.id(), self.client.process.id, number));
        message_text("user", number)
    }

    async fn finish_prompt(&self, turn: Turn, text: &str) -> Result<StopReason> {
        let outcome = self.follow(turn).await?;
        if outcome.stop == StopReason::EndTurn {
            self.ensure_stored(text);
            self.ensure_stored(&outcome.text);
        }
        Ok(outcome.stop)
    }

    /// Reads a turn to its end. Most inputs get an answer, some of them too late.
    async fn follow(&self, mut turn: Turn) -> Result<Outcome> {
        while let Some(event) = turn.next().await {
            match event {
                Event::Permission(permission) if !one_in(5) => {
                    sleep(millis_below(pick(&[1, 100, 1200]))).await;
                    let answer = any_answer(InputKind::Approval);
                    permission.answer(signed_answer(permission.input().id(), answer));
                }
                // The subscribers drop the question too.
                Event::Permission(_) => {
                    reference(|it| requests::receive_warnings(it.session(self.id())));
                }
                Event::Input(input) if input.kind == InputKind::Tool && !one_in(4) => {
                    let _ = self.client.answer(input.id(), any_answer(input.kind)).await;
                }
                Event::ToolEnded(end) if end.text.contains("plan mode does not allow") => {
                    cover("call refused by the mode");
                }
                Event::ToolEnded(end) if end.text.contains("interrupted") => {
                    cover("call cancelled")
                }
                _ => {}
            }
        }
        let id = turn.id();
        let result = turn.finish().await;
        reference(|reference| turns::outcome_returned(reference.session(self.id()), id, &result));
        result
    }

    fn ensure_stored(&self, text: &str) {
        let is_stored = reference(|reference| reference.session(self.id()).has_stored(text));
        ensure!(is_stored, "what is acknowledged is stored", "{} {text:.20}", self.id());
    }
}

impl Deref for SessionClient {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

/// The unique number in a user's message. `None` for any other text.
pub fn user_message_number(text: &str) -> Option<u32> {
    text.strip_prefix("user ")?.split(' ').next()?.parse().ok()
}

fn message_text(author: &str, number: u32) -> String {
    let quote = if one_in(6) { QUOTED_REMINDER } else { "" };
    format!("{author} {number} {}{quote}", ".".repeat(below(1200)))
}
