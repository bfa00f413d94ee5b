//! The part of `decide` that starts and finishes a model request. Every request passes through
//! [`start_request`], which rejects it if its binding or tools are out of date.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use onbook_protocol::{
    Block, Body, CallId, Encoded, Fingerprints, HookEvent, LoadedText, ModelSettings, Placement,
    PluginUpdates, Purpose, Record, Reminder, RequestParams, Result, StopReason, SummaryRequest,
    Text, TextEncoding, TextSource, ToolSet, Topic, TurnEnd, Usage,
};

use super::{
    decide_turn::note_first_request,
    decision::{Decision, RequestToSend, WriteEffect},
    rollback::PendingRollback,
};
use crate::{
    context::{Reconciliation, ReminderFacts, placement},
    mailbox::{
        FinishedRequest, ModelChoice, NewRequest, NewStep, NewSummary, Rejection, RequestContent,
        SessionView, WriteResult,
    },
    plugins::mcp::StepTools,
    ports::UsageCharge,
    prompt::Project,
    state::{AgentState, LatestReminders, RequestSpec, SessionInfo, escaped, window::Window},
};

pub fn start_request(view: &SessionView<'_>, request: NewRequest) -> Result<Decision> {
    let SessionView { state, snapshot, .. } = view;
    let agent = state.agent(request.agent)?;
    let cache = view.cache.binding(agent.id);
    let catalog = &snapshot.catalog;
    if request.cancel.is_cancelled() {
        return Ok(Decision::reject(Rejection::Cancelled));
    }
    if !request.allow_stale && !catalog.is_loaded {
        return Ok(Decision::reject(Rejection::CatalogMoved(catalog.id)));
    }
    if !request.allow_stale && view.is_behind(agent) {
        return Ok(Decision::reject(Rejection::Behind(catalog.id)));
    }
    let choice = ModelChoice::new(snapshot, state, agent, request.options.settings, request.model)?;
    let model = &*choice.model;
    let window = match request.window {
        Some((name, window)) if *name == *model.name() => window,
        _ => Window::configured(model, snapshot.settings()).unwrap_or_default(),
    };
    let mut spec = RequestSpec {
        recipe: model.recipe(),
        model: model.name().into(),
        summary: None,
        is_escaped: true,
        params: RequestParams {
            settings: choice.settings,
            output_schema: None,
            trial: request.trial,
            native_updates: model.options().native_updates,
        },
    };
    spec.params.settings.max_steps = None;
    let rollback = PendingRollback::of(view, agent);
    let mut records = match request.content {
        RequestContent::Summary(NewSummary { request: summary, tools, may_update_tools }) => {
            if may_update_tools && are_outdated(view, agent, &tools) {
                return Ok(Decision::reject(Rejection::ToolsOutdated));
            }
            let summary = with_corrections(view, agent, summary, rollback, &request.reminders);
            spec.summary = Some(summary.into());
            // A cap that was meant for answers must not cut summaries off.
            let ModelSettings { max_output_tokens, .. } = model.options().settings;
            spec.params.settings.max_output_tokens = max_output_tokens;
            Vec::from_iter(new_mcp_tools(view, agent, &tools))
        }
        RequestContent::Step(step) => {
            let followed = rollback.as_ref().map(|it| it.followed_by(agent));
            let agent = followed.as_ref().unwrap_or(agent);
            if let Some(why) = check_step(view, agent, &step, window)? {
                return Ok(Decision::reject(why));
            }
            spec.is_escaped = agent.transcript.has_reminder_tags()
                || step.prompt.iter().any(|body| escaped(body).is_some());
            let schema = request.options.output.as_ref().map(|schema| schema.text().clone());
            spec.params.output_schema = schema.clone();
            let preamble = step_preamble(view, agent, step, &request.reminders, schema);
            rollback.map(|it| it.into_record(agent.id)).into_iter().chain(preamble).collect()
        }
    };
    records.extend(note_first_request(view, agent.id, request.turn_start, spec.summary.is_none()));
    let binding_version = cache.binding_version(&agent.binding, catalog);
    let told = cache.version(&agent.binding, catalog).generation;
    let in_force = catalog.version.generation;
    let loaded_from =
        (told != in_force && has_current_text(view, agent, &records)).then_some(in_force);
    let is_use = state.info.updated.unix_ms() < catalog.state.past.committed_ms
        && !records.iter().any(SessionInfo::is_changed_by);
    records.push(Record::RequestStarted {
        agent: agent.id,
        purpose: if spec.summary.is_some() { Purpose::Summary } else { Purpose::Step },
        model: spec.model.clone(),
        catalog: binding_version,
        told: (told != binding_version.generation).then_some(told),
        loaded_from,
        is_use,
        recipe: spec.recipe.clone(),
        summary: spec.summary.clone(),
        escaped: spec.is_escaped,
        params: (spec.params != RequestParams::default()).then(|| spec.params.clone().into()),
    });
    let send = RequestToSend { agent: agent.id, choice, spec, window, snapshot: snapshot.clone() };
    Ok(Decision {
        catalog_check: (!request.allow_stale).then_some(catalog.id),
        author: view.turn_author.clone(),
        ..Decision::store(records).then(WriteEffect::SendRequest(send.into()))
    })
}

/// Whether a skill, a command or a hook has given the agent text that the catalog has now, by the time that
/// `records` are stored.
fn has_current_text(view: &SessionView<'_>, agent: &AgentState, records: &[Record]) -> bool {
    let new = records.iter().filter_map(|record| match record {
        Record::TextLoaded { text, .. } => Some(text),
        _ => None,
    });
    let mut texts = agent.loaded_texts.iter().map(|(_, text)| text).chain(new);
    let no_project = Project::default();
    texts.any(|text| view.snapshot.catalog.text_version(text, &no_project) == Some(text.version))
}

/// Stores the end of a request, and adds its usage to the tenant's totals in the same commit. If
/// nothing could keep the turn going, that commit ends the turn too.
pub fn finish_request(view: &SessionView<'_>, finished: FinishedRequest) -> Result<Decision> {
    let FinishedRequest {
        agent,
        model,
        mut answer,
        usage,
        omitted,
        is_truncated,
        is_final,
        window,
    } = finished;
    let mut calls = Vec::new();
    for block in answer.iter_mut().flat_map(|answer| &mut answer.blocks) {
        if let Block::Call(call) = block {
            call.id = CallId::at(view.state.last_seq + 1, calls.len());
            calls.push(call.clone());
        }
    }
    let charge = UsageCharge {
        day: view.now.into(),
        user: view.state.info.header.user.clone(),
        model: model.to_string(),
        usage: in_32_bits(usage.unwrap_or_default()),
    };
    let mut records = vec![Record::RequestFinished { agent, answer, usage }];
    records.extend(is_truncated.then_some(Record::InputTruncated { agent }));
    records.extend((!omitted.is_empty()).then_some(Record::Omitted {
        agent,
        model,
        what: omitted,
    }));
    let owes_answer = view.state.agent(agent)?.owes_answer;
    let has_stop_hooks =
        || view.snapshot.catalog.hooks().any(|(_, hook)| hook.event == Some(HookEvent::Stop));
    let ended = view.state.unfinished.started().filter(|turn| {
        is_final
            && turn.agent == agent
            && turn.output_schema.is_none()
            && !owes_answer
            && !has_stop_hooks()
    });
    let end = TurnEnd::Stopped(StopReason::EndTurn);
    records.extend(ended.map(|turn| Record::TurnEnded { turn: turn.id, end, output: None }));
    let result = WriteResult::Answer { calls, owes_answer, has_ended_turn: ended.is_some() };
    let effect = WriteEffect::ReportUsage { agent, usage, window, result };
    Ok(Decision { charge: Some(charge), ..Decision::store(records).then(effect) })
}

/// Caps the provider's counts, so that a bad one cannot overflow the stored totals.
fn in_32_bits(mut usage: Usage) -> Usage {
    let Usage { input, cached, cache_write, output, reasoning, .. } = &mut usage;
    for count in [input, cached, cache_write, output, reasoning] {
        *count = (*count).min(u32::MAX.into());
    }
    usage
}

/// Whether the hooks and servers that a request was prepared with may have changed since.
fn are_outdated(view: &SessionView<'_>, agent: &AgentState, tools: &StepTools) -> bool {
    let prepared = &tools.snapshot.catalog;
    let newest = &view.snapshot.catalog;
    let has_other_code =
        !Arc::ptr_eq(prepared, newest) && (prepared.runs_code() || newest.runs_code());
    has_other_code || (tools.has_skipped_servers && view.may_use_servers(agent))
}

/// Why a step cannot be sent yet, if that is so.
fn check_step(
    view: &SessionView<'_>,
    agent: &AgentState,
    step: &NewStep,
    window: Window,
) -> Result<Option<Rejection>> {
    if step.may_update_tools && are_outdated(view, agent, &step.tools) {
        return Ok(Some(Rejection::ToolsOutdated));
    }
    let prompt = step.prompt.first().map_or(0, Body::weight);
    if step.may_compact && agent.size().needs_compaction(prompt, window.tokens()) {
        return Ok(Some(Rejection::NearWindow));
    }
    agent.size().check_fits(prompt, window).map(|()| None)
}

/// The records that go ahead of a step's request: reminders, the prompt, and new MCP tools.
fn step_preamble(
    view: &SessionView<'_>,
    agent: &AgentState,
    step: NewStep,
    reconciled: &Reconciliation,
    output_schema: Option<Text>,
) -> Vec<Record> {
    let placement = if step.prompt.is_empty() { placement(agent) } else { Placement::End };
    let facts = ReminderFacts { output_schema, ..view.reminder_facts(agent) };
    let reminders = reconciled.reminders_for(&facts);
    let reminders = reminders.into_iter().map(|reminder| {
        let body = Body::Reminder(reminder);
        Record::MessageAppended { agent: agent.id, body, placement, wakes: false, key: None }
    });
    let mut messages = step.prompt.into_iter().map(|body| Record::message(agent.id, body));
    let prompt = messages.next().into_iter().chain(note_loaded(agent, step.loaded));
    reminders.chain(prompt).chain(messages).chain(new_mcp_tools(view, agent, &step.tools)).collect()
}

/// Adds reminders for whatever is out of date in the system prompt, or in the history that a
/// summary covers. Without them, text that has been withdrawn would live on in the summary.
fn with_corrections(
    view: &SessionView<'_>,
    agent: &AgentState,
    mut summary: SummaryRequest,
    rollback: Option<PendingRollback>,
    reconciled: &Reconciliation,
) -> SummaryRequest {
    // The history must keep its positions until the compaction ends, so only this request leaves them out.
    let followed = rollback.as_ref().map(|it| it.followed_by(agent));
    summary.left_out = rollback.map(|it| it.reminders).unwrap_or_default();
    // A reminder that is too large for the request is not in its range, but quoted at the end of its opening.
    let quoted = agent.transcript.get(summary.covers.start).filter(|_| summary.covers.is_empty());
    if quoted.is_some_and(|message| summary.left_out.contains(&message.id))
        && let Some(Body::Synthetic(excerpt)) = summary.opening.last_mut()
    {
        *excerpt = "[A reminder that no longer applies is left out.]".into();
    }
    let remaining = |end: usize| {
        agent.transcript.iter().take(end).filter(|it| !summary.left_out.contains(&it.id)).count()
    };
    let covers = remaining(summary.covers.start)..remaining(summary.covers.end);
    let agent = followed.as_ref().unwrap_or(agent);

    let mut told = LatestReminders::default();
    for message in agent.transcript.get(covers.clone()).unwrap_or_default() {
        if let Body::Reminder(reminder) = &message.body {
            told.add(reminder);
        }
    }
    told.overrides = covered_overrides(agent, &covers).map(Arc::new);
    let facts = ReminderFacts { told, ..view.reminder_facts(agent) };
    let mut reminders = reconciled.reminders_for(&facts);
    reminders.retain(|Reminder { topic, .. }| {
        matches!(topic, Topic::Plugins | Topic::Loaded(_)) || facts.told.get(topic).is_some()
    });
    summary.closing.splice(..0, reminders.into_iter().map(Body::Reminder));
    summary
}

/// The sections that the reminders in `covers` override. A reminder's state lists every override,
/// but its text has only those that are new, and the reminder before it may not be covered.
fn covered_overrides(agent: &AgentState, covers: &Range<usize>) -> Option<Fingerprints> {
    let mut previous = Fingerprints::default();
    let mut covered: Option<Fingerprints> = None;
    for (index, message) in agent.transcript.iter().enumerate().take(covers.end) {
        let Body::Reminder(Reminder { topic: Topic::Plugins, state, .. }) = &message.body else {
            continue;
        };
        let all = Fingerprints::decode(state);
        if covers.contains(&index) {
            let known = covered.unwrap_or_default().0;
            let told = all.0.iter().filter(|it| known.contains(it) || !previous.0.contains(it));
            covered = Some(Fingerprints(told.cloned().collect()));
        }
        previous = all;
    }
    covered
}

/// The record for a text that the agent is being given, unless it already has that version. A
/// skill is always noted, since a compaction finds its text by the note.
pub fn note_loaded(agent: &AgentState, text: Option<LoadedText>) -> Option<Record> {
    let text = text?;
    let latest = agent.loaded_texts.iter().rfind(|(_, known)| known.source == text.source);
    let is_new = latest.is_none_or(|(_, known)| *known != text);
    let is_skill = matches!(text.source, TextSource::Skill { .. });
    (is_new || is_skill).then_some(Record::TextLoaded { agent: agent.id, text })
}

fn new_mcp_tools(view: &SessionView<'_>, agent: &AgentState, step: &StepTools) -> Option<Record> {
    let is_frozen = view.snapshot.plugin_updates(view.state) == PluginUpdates::Frozen;
    let keeps_list = is_frozen && agent.mcp_tools.is_some();
    let mut tools: Vec<_> = match keeps_list {
        true => agent.tools().mcp.to_vec(),
        false => step.mcp_tools().map(|tool| tool.info().definition.clone()).collect(),
    };
    // The session's own tools are not a plugin's, so even a frozen agent follows them.
    if keeps_list {
        tools.retain(|tool| tool.name.starts_with("mcp__"));
    }
    tools.extend(view.state.info.client_tools.iter().map(|it| Arc::new(it.tool.definition())));
    let catalog = &view.snapshot.catalog;
    if !tools.is_empty() {
        let limit = view.tool_limit(agent.id);
        let mut names = BTreeSet::new();
        tools.retain(|tool| {
            catalog.tenant_tools.get(&tool.name).is_none()
                && limit.allows(&tool.name)
                && names.insert(tool.name.clone())
        });
    }
    // A frozen agent stores even an empty list, or else it would take the first tools that came.
    let is_new = tools != agent.tools().mcp || (is_frozen && !keeps_list);
    is_new.then(|| Record::McpToolsChanged {
        agent: agent.id,
        tools: Some(catalog.interner.tools(Encoded::new(ToolSet(tools)))),
    })
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Effect, ErrorCode, MessageView, Origin, StepState, ToolFilter};
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::{
        config::Settings,
        fixtures::{
            MAIN, TestSession, answer_of, catalog_id, error_code, fake_tool, finished, id, plugin,
            plugin_with_hook, tool_call, user,
        },
        plugins::mcp::RunningServer,
    };

    fn step(session: &TestSession, prompt: Option<&str>) -> NewStep {
        NewStep {
            prompt: Vec::from_iter(prompt.map(user)),
            loaded: None,
            tools: session.step_tools(),
            may_compact: true,
            may_update_tools: true,
        }
    }

    fn request(session: &TestSession, step: NewStep) -> NewRequest {
        NewRequest {
            agent: MAIN,
            turn_start: 0,
            content: RequestContent::Step(step),
            reminders: Reconciliation::new(session.facts(MAIN), Vec::new()).into(),
            allow_stale: false,
            cancel: CancellationToken::new(),
            options: Arc::default(),
            model: 0,
            window: None,
            trial: Vec::new(),
        }
    }

    fn rejection(session: &TestSession, request: NewRequest) -> Option<Rejection> {
        let decision = start_request(&session.view(), request).unwrap();
        let WriteEffect::Reply(WriteResult::Rejected(why)) = decision.effect else { return None };
        assert_eq!(decision.records, []);
        Some(why)
    }

    fn send(session: &mut TestSession, step: NewStep) {
        let request = request(session, step);
        send_request(session, request);
    }

    fn send_request(session: &mut TestSession, request: NewRequest) {
        for record in start_request(&session.view(), request).unwrap().records {
            session.apply(record);
        }
        assert_eq!(session.state.main.step, StepState::Asking);
        session.apply(Record::RequestFinished { agent: MAIN, answer: None, usage: None });
    }

    fn origins(session: &TestSession) -> Vec<Origin> {
        session.state.main.transcript.iter().map(|it| MessageView::new(it).origin()).collect()
    }

    #[test]
    fn an_agent_that_is_behind_must_refresh_even_if_it_is_frozen() {
        let behind = Some(Rejection::Behind(catalog_id(2)));
        for choice in [PluginUpdates::Live, PluginUpdates::Append, PluginUpdates::Frozen] {
            let mut session = TestSession::new();
            session.set_plugin_updates(choice);
            session.set_plugins([plugin("style", "Be brief.")]);
            assert_eq!(
                rejection(&session, request(&session, step(&session, Some("hi")))),
                behind,
                "{choice}"
            );
            session.refresh();
            assert_eq!(
                rejection(&session, request(&session, step(&session, Some("hi")))),
                None,
                "{choice}"
            );
        }
    }

    #[test]
    fn the_commit_checks_the_catalog_unless_the_request_may_be_stale() {
        let mut session = TestSession::new();
        let decision =
            start_request(&session.view(), request(&session, step(&session, Some("hi")))).unwrap();
        assert_eq!(decision.catalog_check, Some(catalog_id(1)));

        session.set_plugins([plugin("style", "Be brief.")]);
        let stale =
            NewRequest { allow_stale: true, ..request(&session, step(&session, Some("hi"))) };
        let decision = start_request(&session.view(), stale).unwrap();
        assert_eq!(decision.catalog_check, None);
        assert!(
            matches!(decision.records.last(), Some(Record::RequestStarted { catalog, .. }) if catalog.generation == 1)
        );
    }

    #[test]
    fn a_cancelled_prompt_is_not_stored() {
        let session = TestSession::new();
        let request = request(&session, step(&session, Some("hi")));
        request.cancel.cancel();
        assert_eq!(rejection(&session, request), Some(Rejection::Cancelled));
    }

    #[test]
    fn a_step_is_prepared_again_only_if_a_new_catalog_may_change_what_runs() {
        let outdated = Some(Rejection::ToolsOutdated);
        let cases = [
            (plugin("a", ""), plugin("b", ""), true, None),
            (plugin("a", ""), plugin_with_hook("b"), true, outdated),
            (plugin_with_hook("a"), plugin("b", ""), true, outdated),
            (plugin("a", ""), plugin_with_hook("b"), false, None),
        ];
        for (before, after, may_update_tools, expected) in cases {
            let mut session = TestSession::new();
            session.set_plugins([before]);
            let step = NewStep { may_update_tools, ..step(&session, Some("hi")) };
            session.set_plugins([after]);
            assert_eq!(rejection(&session, request(&session, step)), expected);
        }
    }

    #[test]
    fn a_step_near_the_window_compacts_first_and_one_that_cannot_fit_fails() {
        let mut session = TestSession::with_settings(Settings {
            context_window: Some(10_000),
            ..Settings::default()
        });
        session.turn(&"x".repeat(32_000), "1");
        let near = || step(&session, Some("hi"));
        assert_eq!(rejection(&session, request(&session, near())), Some(Rejection::NearWindow));
        assert_eq!(
            rejection(&session, request(&session, NewStep { may_compact: false, ..near() })),
            None
        );

        let huge = request(&session, step(&session, Some(&"x".repeat(40_000))));
        assert_eq!(
            error_code(start_request(&session.view(), huge)),
            Some(ErrorCode::LimitExceeded)
        );
    }

    #[test]
    fn a_switch_of_mode_after_reconciling_still_reaches_the_request() {
        let mut session = TestSession::new();
        let request = request(&session, step(&session, Some("hi")));
        session.set_mode("plan");
        send_request(&mut session, request);
        assert_eq!(origins(&session), [Origin::Reminder, Origin::User]);
    }

    #[test]
    fn a_reminder_goes_before_a_stored_message_unless_a_request_has_carried_that() {
        let mut session = TestSession::new();
        session.say(user("steering"));
        for mode in ["plan", "plan", "default"] {
            session.set_mode(mode);
            let step = step(&session, None);
            send(&mut session, step);
        }
        assert_eq!(origins(&session), [Origin::Reminder, Origin::User, Origin::Reminder]);
    }

    /// The topics of the reminders that a summary of the first `covered` messages is sent with.
    fn corrections(session: &TestSession, covered: usize) -> Vec<String> {
        let summary = SummaryRequest {
            opening: vec![],
            covers: 0..covered,
            left_out: vec![],
            unsealed: false,
            closing: vec![user("Summarise.")],
            max_output_tokens: Some(1),
        };
        let request = NewRequest {
            content: RequestContent::Summary(NewSummary {
                request: summary,
                tools: session.step_tools(),
                may_update_tools: true,
            }),
            ..request(session, step(session, None))
        };
        let records = start_request(&session.view(), request).unwrap().records;
        let [Record::RequestStarted { summary: Some(summary), escaped: true, .. }] = &records[..]
        else {
            panic!("{records:?}")
        };
        let (last, reminders) = summary.closing.split_last().unwrap();
        assert_eq!(*last, user("Summarise."));
        let topic = |body: &Body| match body {
            Body::Reminder(reminder) => reminder.topic.to_string(),
            other => panic!("{other:?}"),
        };
        reminders.iter().map(topic).collect()
    }

    fn step_with_hook_text(session: &TestSession) -> NewStep {
        let version = session.snapshot.catalog.state.plugins[0].content;
        let text = LoadedText { source: TextSource::Hooks(id("shop")), version };
        NewStep { loaded: Some(text), ..step(session, Some("hi")) }
    }

    #[test]
    fn a_summary_request_corrects_only_a_mode_that_the_messages_it_covers_have_wrong() {
        let mut session = TestSession::new();
        session.turn("one", "1");
        for mode in ["plan", "default"] {
            session.set_mode(mode);
            let step = step(&session, Some("hi"));
            send(&mut session, step);
        }
        // The reminders are the third message and the fifth.
        for (covered, expected) in [(2, ""), (4, "mode"), (6, "")] {
            assert_eq!(corrections(&session, covered).join(" "), expected, "{covered}");
        }
        session.set_mode("plan");
        assert_eq!(corrections(&session, 2), [""; 0]);
    }

    #[test]
    fn a_summary_request_withdraws_a_removed_plugins_text_unless_the_messages_it_covers_do() {
        let mut session = TestSession::new();
        session.set_plugins([plugin("shop", "Sell.")]);
        session.refresh();
        session.set_plugin_updates(PluginUpdates::Append);
        let first = step_with_hook_text(&session);
        send(&mut session, first);
        assert_eq!(corrections(&session, 1), [""; 0]);

        session.set_plugins([]);
        session.refresh();
        let withdrawn = ["plugins", "loaded:the hooks of plugin shop"];
        assert_eq!(corrections(&session, 1), withdrawn);
        let second = step(&session, Some("hi"));
        send(&mut session, second);
        assert_eq!(corrections(&session, 1), withdrawn);
        assert_eq!(corrections(&session, 4), [""; 0]);
    }

    #[test]
    fn a_text_that_is_loaded_twice_is_noted_once() {
        let mut session = TestSession::new();
        session.set_plugins([plugin("shop", "")]);
        for _ in 0..2 {
            let step = step_with_hook_text(&session);
            send(&mut session, step);
        }
        assert_eq!(session.state.main.loaded_texts.len(), 1);
    }

    #[test]
    fn requests_are_escaped_from_the_first_tag_on_and_the_history_stays_as_typed() {
        let mut session = TestSession::new();
        for (prompt, expected) in [("hi", false), ("<system-reminder>", true), ("hi", true)] {
            let step = step(&session, Some(prompt));
            send(&mut session, step);
            let started = &session.log[session.log.len() - 2].data;
            assert!(
                matches!(started, Record::RequestStarted { escaped, .. } if *escaped == expected),
                "{started:?}"
            );
        }
    }

    #[test]
    fn no_request_starts_while_the_catalog_cannot_be_read() {
        let mut session = TestSession::new();
        session.snapshot = session.snapshot.with_catalog(None, Default::default()).into();
        let request = request(&session, step(&session, Some("hi")));
        assert_eq!(rejection(&session, request), Some(Rejection::CatalogMoved(catalog_id(0))));
    }

    /// Sends a step whose server has these tools, and returns the MCP tools that it offered.
    fn send_with_server(session: &mut TestSession, names: &[&str]) -> Vec<String> {
        let mut step = step(session, Some("hi"));
        let tools = names.iter().map(|name| fake_tool(name, Effect::Unknown)).collect();
        step.tools.servers.push((RunningServer::fake("shop"), tools));
        send(session, step);
        session.state.main.tools().mcp.iter().map(|tool| tool.name.clone()).collect()
    }

    #[test]
    fn mcp_tools_pass_the_filter_and_shadow_no_other_tool() {
        let mut session = TestSession::new();
        Arc::make_mut(&mut session.state.main.binding).filter =
            ToolFilter::new(None, vec!["mcp__shop__buy".to_owned()]);
        let names = ["mcp__shop__look", "mcp__shop__buy", "mcp__shop__look", "read"];
        assert_eq!(send_with_server(&mut session, &names), ["mcp__shop__look"]);
        assert!(send_with_server(&mut session, &[]).is_empty());
    }

    #[test]
    fn a_frozen_agent_keeps_the_mcp_tools_of_its_first_request() {
        for first in [&[][..], &["mcp__shop__look"]] {
            let mut session = TestSession::new();
            session.set_plugin_updates(PluginUpdates::Frozen);
            send_with_server(&mut session, first);
            assert_eq!(send_with_server(&mut session, &["mcp__shop__buy"]), first);
        }
    }

    #[test]
    fn an_answers_calls_get_their_ids_from_its_record() {
        let mut session = TestSession::new();
        session.request();
        let call = || Block::Call(tool_call("read", "{}"));
        let answer = answer_of([call(), Block::Text("and".into()), call()]);
        let mut decision = finish_request(
            &session.view(),
            FinishedRequest { answer: Some(answer), ..finished("usual") },
        )
        .unwrap();
        session.apply(decision.records.remove(0));

        let WriteEffect::ReportUsage { result: WriteResult::Answer { calls, .. }, .. } =
            decision.effect
        else {
            panic!("the calls were not returned")
        };
        let ids: Vec<_> = calls.into_iter().map(|call| call.id).collect();
        assert_eq!(ids, ["c00000300", "c00000301"]);
        assert_eq!(session.state.main.step, StepState::Calling(ids));
    }

    #[test]
    fn usage_is_charged_to_the_user_the_model_and_the_day_in_32_bits() {
        let session = TestSession::new();
        let usage = Some(Usage::new(u64::MAX, 2, 3));
        let charge = finish_request(&session.view(), FinishedRequest { usage, ..finished("fast") })
            .unwrap()
            .charge
            .unwrap();
        assert_eq!((charge.user.as_deref(), charge.model.as_str()), (Some("ann"), "fast"));
        assert_eq!(charge.day.to_string(), "2026-03-14");
        assert_eq!(charge.usage, Usage::new(u32::MAX.into(), 2, 3));
    }
}
