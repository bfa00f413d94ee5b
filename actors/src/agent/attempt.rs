//! Reads the answer to a request that has been sent, and stores how it ended.

use std::cell::Cell;

use onbook_protocol::{Error, Event, FailureKind, StopReason, Text, ToolCall, Usage, WarningCode};
use tokio::time::Instant;

use super::{answer_checks::ModelReply, recovery, stream::StreamedAnswer};
use crate::{
    backoff::EndpointKey,
    mailbox::{
        FinishedRequest, StartedRequest, TurnContext, Write, WriteResult, unexpected_result,
    },
    ports::{Failure, ModelError},
    spans,
    state::{OutgoingRequest, RequestSpec, truncation, window},
};

pub struct AttemptEnd {
    pub reply: Result<ModelReply, ModelError>,
    pub calls: Vec<ToolCall>,
    pub usage: Usage,
    /// The server's window, if it has dropped part of the request.
    pub inferred_window: Option<u64>,
}

/// Only a step's answer joins the history. `refusal` is why the request leaves something out, if it does.
pub async fn finish(
    cx: &TurnContext,
    request: StartedRequest,
    refusal: &str,
) -> Result<AttemptEnd, Error> {
    let StartedRequest { spec, stream, endpoint, price, size, window, .. } = request;
    let is_step = spec.summary.is_none();
    let tenant = &cx.link.tenant;
    let backoff = &tenant.runtime.backoff;
    let span = spans::request(cx.link.id(), &spec.model, &spec.params.settings);
    let was_shown = Cell::new(false);
    let show = |event| {
        if is_step {
            was_shown.set(true);
            cx.emit(event);
        }
    };
    let on_begin = || {
        if let Some(endpoint) = endpoint {
            backoff.answered(endpoint, Instant::now());
        }
    };
    let streamed =
        StreamedAnswer::read(stream, tenant.settings(), &cx.cancel, show, on_begin).await;
    let usage = streamed.usage(size.tokens(0)).map(|usage| usage.priced(price));
    let counts = usage.unwrap_or_default();
    spans::record_usage(&span, counts);
    if let Err(error) = &streamed.end {
        spans::record_failure(&span, error.kind.as_str());
    }
    drop(span);
    tenant.metrics.request_finished(counts);
    let mut end = streamed.end.clone();
    note_failure(cx, endpoint, &end);

    let mut inferred_window = None;
    if !counts.estimated && truncation::is_suspicious(counts.input, window::tokens(size.weight())) {
        inferred_window = Box::pin(check_truncation(cx, spec.clone(), counts.input)).await?;
    }
    if inferred_window.is_some() && !is_step && end != Ok(StopReason::Cancelled) {
        end = Err(ModelError::new(
            Failure::Overflow,
            "the server dropped part of the history to summarise",
        ));
    }

    let cut_calls = streamed.cut_calls();
    let answer = streamed.into_answer(spec.model.clone());
    let text: Text = answer.as_ref().map(|answer| answer.text().into()).unwrap_or_default();
    let has_calls = answer.as_ref().is_some_and(|answer| answer.calls().next().is_some());
    let was_accepted = matches!(end, Ok(StopReason::EndTurn | StopReason::MaxTokens));
    let omitted = if was_accepted { spec.params.trial } else { Vec::new() };
    // A provider would take its own refusal in the history as a reason to refuse again.
    let answer = answer.filter(|_| is_step && end != Ok(StopReason::Refusal));
    if was_shown.get() && end.is_err() {
        cx.emit(Event::Void);
    }
    let finished = FinishedRequest {
        agent: cx.agent,
        model: spec.model.clone(),
        is_final: answer.is_some() && !has_calls && end == Ok(StopReason::EndTurn),
        answer,
        usage,
        omitted: omitted.clone(),
        is_truncated: inferred_window.is_some(),
        window: inferred_window.or(Some(window.tokens())),
    };
    let written = cx.link.write(Write::FinishRequest(finished.into())).await?;
    let WriteResult::Answer { calls, owes_answer, has_ended_turn } = written else {
        return Err(unexpected_result());
    };
    if !omitted.is_empty() {
        let why = refusal.to_owned();
        let warnings = cx.read(move |_, agent| {
            Vec::from_iter(
                omitted.iter().filter_map(|it| recovery::warning(agent, &spec.model, it, &why)),
            )
        });
        for warning in warnings.await? {
            cx.warn(warning.code, warning.message);
        }
    }
    let reply = end.map(|stop| ModelReply {
        stop,
        text,
        has_calls,
        cut_calls,
        owes_answer,
        has_ended_turn,
    });
    Ok(AttemptEnd { reply, calls, usage: counts, inferred_window })
}

/// Other turns back off too, unless the fault may be this request's own.
fn note_failure(
    cx: &TurnContext,
    endpoint: Option<EndpointKey>,
    end: &Result<StopReason, ModelError>,
) {
    let tenant = &cx.link.tenant;
    if let (Some(endpoint), Err(error @ ModelError { failure: Failure::Transient { .. }, .. })) =
        (endpoint, end)
        && matches!(
            error.kind,
            FailureKind::RateLimit | FailureKind::Unavailable | FailureKind::Unreachable
        )
    {
        let retry_time = tenant.settings().model_retry_time;
        tenant.runtime.backoff.failed(endpoint, error.details(), retry_time, Instant::now());
    }
}

async fn check_truncation(
    cx: &TurnContext,
    spec: RequestSpec,
    counted: u64,
) -> Result<Option<u64>, Error> {
    let model = spec.model.clone();
    let window = cx.read(move |_, agent| {
        let request = OutgoingRequest::new(agent, &spec);
        truncation::inferred_window(&agent.binding.prompt.to_string(), &request, counted)
    });
    let window = window.await?;
    if let Some(window) = window {
        let message = format!(
            "the server of {model} counted only {counted} tokens, so it has dropped part of the \
             request; the history will be compacted to fit about {window} tokens; raise the \
             server's context size, or set the model's context_window"
        );
        cx.warn(WarningCode::InputTruncated, message);
    }
    Ok(window)
}
