//! Turns each write into records. This is a pure function, and the only source of a session's
//! records after its creation.

use std::sync::Arc;

use onbook_protocol::{
    AgentId, Body, ChosenSettings, Effect, Error, ErrorCode, InputKind, Message, ModeId, Placement,
    PluginUpdates, Rebinding, Record, Result, Seq, Setting, Usage,
};

use super::{
    client_tools, context,
    decide_request::{finish_request, note_loaded, start_request},
    decide_turn::{
        answer_inputs, begin_turn, close_step, end_agent, end_turn, open_input, resume_turn,
        start_call,
    },
    decision::{Decision, WriteEffect},
};
use crate::{
    context::{mode_switch, move_notice},
    mailbox::{
        BindingUpdate, Compaction, NewMessage, ParentCall, Rejection, SessionView, Write,
        WriteResult, check_settings,
    },
    prompt::{BindingCache, Project, RenderInputs, render},
    state::{AgentState, SessionState, TurnMessages},
    tools::{NOT_RUN, gate},
};

pub fn decide(view: &SessionView<'_>, write: Write) -> Result<Decision> {
    let state = view.state;
    let forbidden = |why: String| Error::new(ErrorCode::Forbidden, why);
    Ok(match write {
        // The prompts must be brought up to date first. The caller does that, and then sends `Freeze`.
        Write::Configure(Setting::PluginUpdates(PluginUpdates::Frozen))
            if state.info.plugin_updates != PluginUpdates::Frozen =>
        {
            Decision::reject(Rejection::Behind(view.snapshot.catalog.id))
        }
        Write::Configure(Setting::ModelSettings(chosen)) => set_settings(view, *chosen)?,
        Write::Configure(setting) => Decision::store(configure(view, setting)),
        Write::SetUserSettings(by_user) => {
            set_settings(view, ChosenSettings { by_user, ..state.info.chosen_settings() })?
        }
        Write::SetUserEffort(effort) => {
            let mut chosen = state.info.chosen_settings();
            chosen.by_user.effort = effort;
            set_settings(view, chosen)?
        }
        Write::SetClientTools(tools, by) => {
            let all =
                client_tools::declare(&state.info.client_tools, tools, by, &view.snapshot.catalog)?;
            Decision::store(configure(view, Setting::ClientTools(all.into())))
        }
        Write::SetContext(changes) => {
            let changed = context::changed(state.info.context.as_deref(), changes)?;
            Decision::store(configure(view, Setting::Context(changed.into())))
        }
        Write::ConfigureAll(settings) => {
            Decision::store(settings.into_iter().flat_map(|setting| configure(view, setting)))
        }
        Write::Freeze => {
            Decision::store(configure(view, Setting::PluginUpdates(PluginUpdates::Frozen)))
        }
        Write::UnfreezeMcpTools { has_servers } => unfreeze_mcp_tools(view, has_servers),
        Write::AppendMessage(message, addition) => append_message(view, message, addition),

        Write::StartAgent { profile, task, project } => {
            start_agent(view, &profile, task, &project)?
        }
        Write::CopyAgent(ParentCall { agent: parent, call }) => {
            let binding = state.agent(parent)?.binding.clone();
            add_agent(
                view,
                Record::AgentStarted { binding, parent: Some(parent), call: Some(call) },
            )?
            .then(WriteEffect::StartCopyOf(parent))
        }
        Write::ForkAgent { source } if state.agent(source)?.parent.is_some() => {
            return Err(Error::invalid("a subagent ends with its task, so it cannot be forked"));
        }
        Write::ForkAgent { source } => {
            add_agent(view, Record::AgentForked { source })?.then(WriteEffect::StartCopyOf(source))
        }
        Write::EndAgent(AgentId::MAIN) => {
            return Err(Error::invalid("the main agent ends only with its session"));
        }
        Write::EndAgent(agent) => Decision::store(end_agent(state, state.agent(agent)?, true))
            .then(WriteEffect::StopEndedAgents(None)),
        Write::UpdateBinding(update) => update_binding(view, *update)?,

        Write::StageRevert(staged) => {
            Decision::store(before_staging(state).chain([Record::RevertStaged(staged)]))
        }
        Write::ClearRevert => {
            Decision::store(state.staged_revert.as_ref().map(|_| Record::RevertCleared))
        }
        Write::CommitRevert => {
            Decision::store(state.staged_revert.as_ref().map(|_| Record::RevertCommitted))
        }

        Write::BeginTurn { agent, prompt } => {
            begin_turn(state, state.agent(agent)?, prompt.as_ref())?
        }
        Write::ContinueTurn(agent) => resume_turn(state, state.agent(agent)?),
        Write::AcceptTurn(turn) => {
            // One that is resumed by hand has a start, but is not running yet.
            let suspended = turn.start.map(|_| Record::TurnSuspended { turn: turn.id });
            Decision::store([Record::TurnAccepted(turn)].into_iter().chain(suspended))
        }
        Write::ResumeTurn(turn) | Write::SuspendTurn(turn)
            if state.unfinished.get(turn).is_none() =>
        {
            Decision::default()
        }
        Write::ResumeTurn(turn) => Decision::store([Record::TurnResumed { turn }]),
        Write::SuspendTurn(turn) => Decision::store([Record::TurnSuspended { turn }]),
        Write::EndTurn { turn, end, output } => end_turn(state, turn, end, output, true),
        Write::RecordSessionStart(output) if state.session_start_outputs.contains(&output) => {
            Decision::default()
        }
        Write::RecordSessionStart(output) => Decision::store([Record::SessionStartRan(output)]),
        Write::RecordHookText { agent, text } => {
            Decision::store(note_loaded(state.agent(agent)?, Some(text)))
        }
        Write::StartRequest(request) => start_request(view, *request)?,
        Write::FinishRequest(finished) => finish_request(view, *finished)?,
        Write::Compact { agent, compaction, window } => {
            let result = WriteResult::Stored(state.last_seq + 1);
            let effect = WriteEffect::ReportUsage {
                agent,
                usage: Some(Usage::default()),
                window: Some(window),
                result,
            };
            Decision::store(compact(agent, *compaction)).then(effect)
        }
        Write::Prune { agent, what } => Decision::store([Record::Pruned { agent, what }]),
        Write::TellModel { agent, body } => Decision::store([Record::message(agent, body)]),
        Write::RetractTurn { agent, after } => {
            Decision::store(retract_turn(state.agent(agent)?, after))
        }

        Write::Grant(grant) if state.has_grant(&grant) => Decision::default(),
        Write::Grant(grant) => Decision::store([Record::ToolAllowed { grant }]),
        Write::StartCall(call) => start_call(view, *call)?,
        Write::OpenApproval { agent, approver, input } => {
            open_input(view, agent, InputKind::Approval, approver, *input)?
        }
        Write::AnswerInputs(answers) => answer_inputs(state, answers),
        Write::ChangeFile { cancel, .. } if cancel.is_cancelled() => {
            return Err(forbidden(NOT_RUN.to_owned()));
        }
        Write::ChangeFile { .. }
            if !gate::permits(&view.snapshot.rules().modes, &state.info.mode, Effect::Write) =>
        {
            return Err(forbidden("the mode no longer allows changes".to_owned()));
        }
        Write::ChangeFile { change, .. } => Decision::store([Record::FileChanged(change)]),
        Write::FinishCall { agent, result, diff, loaded } => {
            let subagent = state.unfinished.started_call(&result.call).and_then(|it| it.subagent);
            let is_below =
                |it: &&AgentState| state.lineage(it.id).any(|above| Some(above.id) == subagent);
            let ended = state.others.iter().filter(is_below);
            let mut records = Vec::from_iter(ended.flat_map(|it| end_agent(state, it, true)));
            records.extend(note_loaded(state.agent(agent)?, loaded));
            records.push(Record::message(agent, Body::Tool(result)));
            Decision { diff, ..Decision::store(records).then(WriteEffect::StopEndedAgents(None)) }
        }
        Write::ApprovePlan { agent, plan, result } => {
            gate::may_leave_plan(state, agent).map_err(forbidden)?;
            let mut records = vec![Record::PlanApproved { plan }];
            records.extend(configure(view, Setting::Mode(ModeId::default())));
            records.push(Record::message(agent, Body::Tool(result)));
            Decision::store(records)
        }
    })
}

/// The records that go ahead of a staged revert. Messages that an open step holds must join the
/// history, or they could not be reverted.
pub fn before_staging(state: &SessionState) -> impl Iterator<Item = Record> + use<> {
    let clear = state.staged_revert.as_ref().map(|_| Record::RevertCleared);
    clear.into_iter().chain(close_step(state, &state.main, true))
}

/// Only the main agent is told of a switch of mode at once. The others are told when their next
/// request is reconciled.
fn configure(view: &SessionView<'_>, setting: Setting) -> Vec<Record> {
    let SessionState { info, main, .. } = view.state;
    match &setting {
        _ if info.has(&setting) => Vec::new(),
        Setting::Mode(mode) => {
            let reminder = mode_switch(&view.snapshot.rules().modes, Some(main), &info.mode, mode);
            vec![Record::Configured(setting), Record::message(AgentId::MAIN, reminder)]
        }
        Setting::Cwd(cwd) => {
            let notice = move_notice(cwd.as_deref());
            vec![Record::Configured(setting), Record::message(AgentId::MAIN, notice)]
        }
        _ => vec![Record::Configured(setting)],
    }
}

fn set_settings(view: &SessionView<'_>, chosen: ChosenSettings) -> Result<Decision> {
    let mut changed = view.state.clone();
    changed.info.settings = Some(chosen.into());
    check_settings(&view.snapshot, &changed)?;
    Ok(Decision::store(configure(view, Setting::ModelSettings(chosen.into()))))
}

fn unfreeze_mcp_tools(view: &SessionView<'_>, has_servers: bool) -> Decision {
    let is_frozen = view.snapshot.plugin_updates(view.state) == PluginUpdates::Frozen;
    let keeps_tools = |agent: &&AgentState| {
        is_frozen && agent.mcp_tools.is_some() && (has_servers || !agent.tools().mcp.is_empty())
    };
    let agents = view.state.agents().filter(keeps_tools);
    Decision::store(agents.map(|agent| Record::McpToolsChanged { agent: agent.id, tools: None }))
}

/// A user's message commits a staged revert. The host's is reverted with the rest, so it wakes
/// nothing.
fn append_message(view: &SessionView<'_>, message: NewMessage, addition: Option<Body>) -> Decision {
    let state = view.state;
    let NewMessage { body, wakes, key, author, turn } = message;
    if let Some((_, id)) = state.message_keys.iter().find(|(known, _)| Some(known) == key.as_ref())
    {
        return Decision::reply(WriteResult::Stored(id.seq()));
    }
    let commits_revert = state.staged_revert.is_some() && matches!(body, Body::User(_));
    let wakes = wakes && (state.staged_revert.is_none() || commits_revert);
    let mut records = Vec::from_iter(commits_revert.then_some(Record::RevertCommitted));
    records.push(Record::MessageAppended {
        agent: AgentId::MAIN,
        body,
        placement: Placement::End,
        wakes,
        key,
    });
    let result = WriteResult::Stored(state.last_seq + records.len() as Seq);
    records.extend(addition.map(|body| Record::message(AgentId::MAIN, body)));
    let is_heard = state.unfinished.turns.iter().any(|turn| turn.agent == AgentId::MAIN);
    records.extend(
        turn.filter(|turn| wakes && turn.is_resumable && !is_heard).map(Record::TurnAccepted),
    );
    Decision { author, ..Decision::store(records).then(WriteEffect::Reply(result)) }
}

fn start_agent(
    view: &SessionView<'_>,
    name: &str,
    task: Option<ParentCall>,
    project: &Project,
) -> Result<Decision> {
    let (parent, call) = task.map(|task| (task.agent, task.call)).unzip();
    let catalog = &view.snapshot.catalog;
    let profile = catalog.profiles.find(name, project)?;
    let parent_tools =
        parent.map(|id| view.state.agent(id)).transpose()?.map(|it| &*it.binding.tools);
    let inputs = RenderInputs { catalog, project, first_rendered_at: view.now, parent_tools };
    let binding = render(&name.into(), &profile, &profile.filter, &inputs)?;
    let effect = WriteEffect::StartAgent(BindingCache::new(profile, catalog), catalog.oversized());
    Ok(add_agent(view, Record::AgentStarted { binding: Arc::new(binding), parent, call })?
        .then(effect))
}

fn add_agent(view: &SessionView<'_>, record: Record) -> Result<Decision> {
    let limit = view.snapshot.settings().limits.session_agents;
    if view.state.agents().count() >= limit {
        let message = format!("a session may have {limit} agents; end one first");
        return Err(Error::new(ErrorCode::LimitExceeded, message));
    }
    Ok(Decision::store([record]))
}

fn update_binding(view: &SessionView<'_>, update: BindingUpdate) -> Result<Decision> {
    let agent = view.state.agent(update.agent)?;
    if update.goal != view.snapshot.refresh_goal(view.state, agent, update.goal.kind) {
        return Ok(Decision::reject(Rejection::GoalChanged));
    }
    let record = update.binding.map(|mut binding| {
        // If the system prompt is kept, the binding keeps its old catalog version too.
        if update.cache.keeps_prompt() {
            binding.catalog = agent.binding.catalog;
        }
        Record::BindingUpdated {
            agent: agent.id,
            binding: Rebinding::between(&agent.binding, binding),
        }
    });
    let is_frozen = view.snapshot.plugin_updates(view.state) == PluginUpdates::Frozen;
    let frees_mcp_tools = update.goal.is_rollback && is_frozen && agent.mcp_tools.is_some();
    let mcp_tools =
        frees_mcp_tools.then_some(Record::McpToolsChanged { agent: agent.id, tools: None });
    Ok(Decision::store(record.into_iter().chain(mcp_tools))
        .then(WriteEffect::UpdateCache(agent.id, update.cache)))
}

fn compact(agent: AgentId, compaction: Compaction) -> impl Iterator<Item = Record> {
    let Compaction { summary, kept, shortened, reminders } = compaction;
    let summary =
        summary.map(|(summary, through)| Record::Compacted { agent, summary, through, kept });
    let shortened = shortened.into_iter().map(move |(message, text)| Record::ResultShortened {
        agent,
        message,
        text,
    });
    let reminders = reminders.into_iter().map(move |it| Record::message(agent, Body::Reminder(it)));
    summary.into_iter().chain(shortened).chain(reminders)
}

/// Providers go on refusing while a refused prompt is in the history, and ACP promises clients that
/// it is gone. A turn that has made calls stays, since they may have had effects. Messages that came
/// too late for the refused request have been acknowledged, so they are stored again.
fn retract_turn(agent: &AgentState, after: Seq) -> Vec<Record> {
    let turn = TurnMessages::new(agent, after);
    let Some(first) = turn.first.filter(|_| turn.calls().next().is_none()) else {
        return Vec::new();
    };
    let unsent = agent.transcript.get(agent.sent.max(first + 1)..).unwrap_or_default();
    let is_request = |it: &&Message| matches!(it.body, Body::User(_) | Body::Synthetic(_));
    let late = unsent.iter().filter(is_request).map(|message| Record::MessageAppended {
        agent: agent.id,
        body: message.body.clone(),
        placement: Placement::End,
        wakes: agent.owes_answer,
        key: None,
    });
    let retracted = Record::Retracted { agent: agent.id, at: agent.transcript[first].id };
    [retracted].into_iter().chain(late).collect()
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Block, FileChange, Grant, Hash, Profile, SessionStartOutput, Topic};
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::{
        config::Settings,
        fixtures::{
            MAIN, TestSession, catalog_id, error_code, id, plugin, revert_to, synthetic,
            tool_result, tool_use, user, waking,
        },
        mailbox::{CallToStart, NewInput},
        prompt::RefreshGoal,
        tools::INTERRUPTED,
    };

    fn records(session: &TestSession, write: Write) -> Vec<Record> {
        decide(&session.view(), write).unwrap().records
    }

    fn refusal(session: &TestSession, write: Write) -> Option<ErrorCode> {
        error_code(decide(&session.view(), write))
    }

    fn commit(session: &mut TestSession, write: Write) -> WriteEffect {
        let decision = decide(&session.view(), write).unwrap();
        for record in decision.records {
            session.apply(record);
        }
        decision.effect
    }

    fn message(body: Body, key: Option<&str>) -> Write {
        Write::AppendMessage(
            NewMessage { body, wakes: true, key: key.map(Into::into), author: None, turn: None },
            None,
        )
    }

    fn with_staged_revert() -> TestSession {
        let mut session = TestSession::new();
        let [prompt, _] = session.turn("one", "1");
        session.apply(Record::RevertStaged(revert_to(prompt)));
        session
    }

    #[test]
    fn a_write_that_changes_nothing_stores_nothing() {
        let grant = Grant { tool: "write".to_owned(), is_read_only: false, plugin: None };
        let output =
            SessionStartOutput { plugin: id("style"), content: Hash::default(), text: None };
        let writes = || {
            [
                Write::Configure(Setting::Mode(id("plan"))),
                Write::Configure(Setting::Model("fast".into())),
                Write::Freeze,
                Write::Grant(grant.clone()),
                Write::RecordSessionStart(output.clone()),
                Write::ClearRevert,
            ]
        };
        for (write, again) in writes().into_iter().zip(writes()) {
            let mut session = with_staged_revert();
            let before = session.state.last_seq;
            commit(&mut session, write);
            assert!(session.state.last_seq > before);
            assert_eq!(records(&session, again), []);
        }
        assert_eq!(records(&TestSession::new(), Write::CommitRevert), []);
    }

    #[test]
    fn a_switch_of_mode_stores_one_reminder_for_the_main_agent() {
        let mut session = TestSession::new();
        session.add_agent(None);
        let records = records(&session, Write::Configure(Setting::Mode(id("plan"))));
        let [
            setting,
            Record::MessageAppended {
                agent: MAIN,
                body: Body::Reminder(reminder),
                wakes: false,
                ..
            },
        ] = &records[..]
        else {
            panic!("{records:?}")
        };
        assert_eq!(*setting, Record::Configured(Setting::Mode(id("plan"))));
        assert_eq!((&reminder.topic, reminder.state.as_str()), (&Topic::Mode, "plan"));
    }

    #[test]
    fn a_session_must_catch_up_before_it_is_frozen() {
        let mut session = TestSession::new();
        let effect =
            commit(&mut session, Write::Configure(Setting::PluginUpdates(PluginUpdates::Frozen)));
        let behind = Rejection::Behind(catalog_id(1));
        assert!(matches!(effect, WriteEffect::Reply(WriteResult::Rejected(why)) if why == behind));
        assert_eq!(session.state.info.plugin_updates, PluginUpdates::Live);
        commit(&mut session, Write::Freeze);
        assert_eq!(session.state.info.plugin_updates, PluginUpdates::Frozen);
    }

    #[test]
    fn a_reload_lets_only_a_frozen_agent_take_new_mcp_tools() {
        let cases = [
            (PluginUpdates::Frozen, true, true),
            (PluginUpdates::Frozen, false, false),
            (PluginUpdates::Live, true, false),
        ];
        for (choice, has_servers, is_unfrozen) in cases {
            let mut session = TestSession::new();
            session.turn("one", "1");
            session.set_plugin_updates(choice);
            commit(&mut session, Write::UnfreezeMcpTools { has_servers });
            assert_eq!(
                session.state.main.mcp_tools.is_none(),
                is_unfrozen,
                "{choice} {has_servers}"
            );
        }
    }

    #[test]
    fn a_message_with_a_known_key_is_answered_with_the_first() {
        let mut session = TestSession::new();
        for (key, seq) in [(Some("a"), 2), (Some("b"), 3), (Some("a"), 2), (None, 4), (None, 5)] {
            let effect = commit(&mut session, message(synthetic("note"), key));
            assert!(
                matches!(effect, WriteEffect::Reply(WriteResult::Stored(it)) if it == seq),
                "{key:?}"
            );
        }
        assert_eq!(session.visible().len(), 4);
    }

    #[test]
    fn steering_commits_a_staged_revert_and_is_answered_with_its_own_id() {
        let mut session = with_staged_revert();
        let steering =
            NewMessage { body: user("two"), wakes: true, key: None, author: None, turn: None };
        let effect =
            commit(&mut session, Write::AppendMessage(steering, Some(synthetic("from a hook"))));
        assert_eq!(session.visible(), ["two", "from a hook"]);
        assert!(session.state.main.owes_answer);
        let seq = session.state.main.transcript[0].id.seq();
        assert!(matches!(effect, WriteEffect::Reply(WriteResult::Stored(it)) if it == seq));
    }

    #[test]
    fn a_synthetic_message_wakes_nothing_while_a_revert_is_staged() {
        let write = || message(synthetic("note"), None);
        assert_eq!(records(&TestSession::new(), write()), [waking(synthetic("note"))]);
        assert_eq!(
            records(&with_staged_revert(), write()),
            [Record::message(MAIN, synthetic("note"))]
        );
    }

    #[test]
    fn agents_that_cannot_be_added_or_ended_are_refused() {
        let mut settings = Settings::default();
        settings.limits.session_agents = 3;
        let mut session = TestSession::with_settings(settings);
        let subagent = session.add_agent(Some(MAIN));
        let project = session.project.clone();
        let start = |profile: &str| Write::StartAgent {
            profile: profile.to_owned(),
            task: None,
            project: project.clone(),
        };
        let cases = [
            (Write::EndAgent(MAIN), Some(ErrorCode::InvalidInput)),
            (Write::EndAgent(AgentId::at(9)), Some(ErrorCode::AgentNotFound)),
            (Write::ForkAgent { source: subagent }, Some(ErrorCode::InvalidInput)),
            (start("missing"), Some(ErrorCode::ProfileNotFound)),
            (start("default"), None),
        ];
        for (write, expected) in cases {
            assert_eq!(refusal(&session, write), expected);
        }
        session.add_agent(None);
        for write in [
            start("default"),
            Write::CopyAgent(ParentCall { agent: MAIN, call: id("call") }),
            Write::ForkAgent { source: MAIN },
        ] {
            assert_eq!(refusal(&session, write), Some(ErrorCode::LimitExceeded));
        }
    }

    #[test]
    fn a_subagent_has_no_tool_that_its_parent_lacks() {
        let mut session = TestSession::new();
        session.configure_tenant(|config| {
            config.profiles.push(Profile::new("reader", "").tools(["read", "task"]))
        });
        for (profile, parent) in [("reader", None), ("default", Some(AgentId::at(2)))] {
            let project = session.project.clone();
            commit(
                &mut session,
                Write::StartAgent {
                    profile: profile.to_owned(),
                    task: parent.map(|agent| ParentCall { agent, call: id("call") }),
                    project,
                },
            );
        }
        let tools = session.state.others[1].tools().iter().map(|tool| tool.name);
        assert_eq!(Vec::from_iter(tools), ["task", "read"]);
    }

    #[test]
    fn a_binding_is_stored_only_under_the_policy_that_it_was_rendered_for() {
        let mut session = TestSession::new();
        session.set_plugins([plugin("style", "Be brief.")]);
        let goal = RefreshGoal::default();
        let refreshed = BindingCache::default().refresh(
            &session.state.main.binding,
            &goal,
            &session.render_inputs(),
        );
        let (cache, binding) = refreshed.unwrap();
        let write = || {
            Write::UpdateBinding(
                BindingUpdate {
                    agent: MAIN,
                    binding: binding.clone(),
                    cache: cache.clone(),
                    goal: goal.clone(),
                }
                .into(),
            )
        };

        session.set_plugin_updates(PluginUpdates::Frozen);
        let effect = commit(&mut session, write());
        assert!(matches!(
            effect,
            WriteEffect::Reply(WriteResult::Rejected(Rejection::GoalChanged))
        ));
        assert_eq!(session.state.main.binding.catalog.generation, 1);

        session.set_plugin_updates(PluginUpdates::Live);
        commit(&mut session, write());
        assert_eq!(Some(&*session.state.main.binding), binding.as_ref());
    }

    #[test]
    fn a_turn_begins_by_closing_what_a_crash_left_open() {
        let begin = || Write::BeginTurn { agent: MAIN, prompt: Some(user("next")) };
        let mut session = TestSession::new();
        assert_eq!(records(&session, begin()), []);
        session.request();
        assert_eq!(
            records(&session, begin()),
            [Record::RequestFinished { agent: MAIN, answer: None, usage: None }]
        );

        let mut session = TestSession::new();
        let kept = session.add_agent(None);
        let [finished, _] = session.open_calls();
        session.say(Body::Tool(tool_result(&finished, "ok")));
        session.add_agent(Some(MAIN));
        commit(&mut session, begin());
        assert_eq!(session.visible()[1..], ["ok", INTERRUPTED]);
        assert_eq!(Vec::from_iter(session.state.agents().map(|agent| agent.id)), [MAIN, kept]);
    }

    #[test]
    fn only_a_prompt_for_the_main_agent_commits_a_staged_revert() {
        let mut session = with_staged_revert();
        let other = session.add_agent(None);
        let begin = |agent, has_prompt: bool| Write::BeginTurn {
            agent,
            prompt: has_prompt.then(|| user("next")),
        };
        assert_eq!(records(&session, begin(MAIN, true)), [Record::RevertCommitted]);
        assert_eq!(refusal(&session, begin(MAIN, false)), Some(ErrorCode::Busy));
        assert_eq!(records(&session, begin(other, true)), []);
    }

    #[test]
    fn a_message_that_an_open_step_holds_can_be_reverted() {
        let mut session = TestSession::new();
        session.say(user("one"));
        session.request();
        let held = session.say(user("two"));
        commit(&mut session, Write::StageRevert(revert_to(held)));
        commit(&mut session, Write::CommitRevert);
        assert_eq!(session.visible(), ["one"]);
    }

    #[test]
    fn a_refused_turn_leaves_the_history_and_a_late_message_stays() {
        let mut session = TestSession::new();
        session.turn("fine", "1");
        let after = session.state.last_seq;
        session.say(user("refused"));
        session.request();
        session.apply(waking(user("late")));
        session.answer([Block::Text("no".into())]);
        commit(&mut session, Write::RetractTurn { agent: MAIN, after });
        assert_eq!(session.visible(), ["fine", "1", "late"]);
        assert!(session.state.main.owes_answer);
    }

    #[test]
    fn a_refused_turn_takes_the_message_that_woke_it_along_and_stays_if_it_has_made_calls() {
        let mut session = TestSession::new();
        let at = session.say(synthetic("earlier"));
        let after = session.state.last_seq;
        let retract = || Write::RetractTurn { agent: MAIN, after };
        assert_eq!(records(&session, retract()), [Record::Retracted { agent: MAIN, at }]);
        let [call] = session.open_calls();
        session.say(Body::Tool(tool_result(&call, "paid")));
        assert_eq!(records(&session, retract()), []);
    }

    #[test]
    fn a_call_and_a_file_change_are_checked_against_the_mode_and_the_cancel() {
        let forbidden = Some(ErrorCode::Forbidden);
        for (mode, is_cancelled, expected) in
            [("default", false, None), ("default", true, forbidden), ("plan", false, forbidden)]
        {
            let mut session = TestSession::new();
            session.set_mode(mode);
            let cancel = CancellationToken::new();
            if is_cancelled {
                cancel.cancel();
            }
            let call = Write::StartCall(Box::new(CallToStart {
                agent: MAIN,
                input: NewInput {
                    call: tool_use("write").into(),
                    is_read_only: false,
                    checked_by: Vec::new(),
                    note: None,
                },
                tools: session.step_tools(),
                has_new_arguments: false,
                cancel: cancel.clone(),
            }));
            let change =
                FileChange { path: "/project/a".into(), before: None, after: None, own_folders: 0 };
            for write in [call, Write::ChangeFile { change, cancel }] {
                assert_eq!(refusal(&session, write), expected, "{mode} {is_cancelled}");
            }
        }
    }

    #[test]
    fn approval_stores_the_plan_the_mode_and_the_result_together() {
        let mut session = TestSession::new();
        let [call] = session.open_calls();
        let approve = || Write::ApprovePlan {
            agent: MAIN,
            plan: "the plan".into(),
            result: tool_result(&call, "approved"),
        };
        assert_eq!(refusal(&session, approve()), Some(ErrorCode::Forbidden));

        session.set_mode("plan");
        commit(&mut session, approve());
        assert_eq!(session.state.plans[0].text.as_str(), "the plan");
        assert_eq!(session.state.info.mode, "default");
        assert_eq!(session.visible()[1], "approved");
        assert!(session.visible()[2].contains("Plan mode has ended"));
    }
}
