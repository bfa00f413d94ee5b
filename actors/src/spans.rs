//! The spans of turns, model requests and tool calls, by OpenTelemetry's conventions for generative AI.
//!
//! They hold names, ids and counts. None holds a prompt, an answer, arguments, a result or an error's text.
//! The fields that start with `otel.` give the exported span its name, kind and status.

use onbook_protocol::{AgentId, CallId, ModelSettings, SessionId, TenantId, Usage};
use tracing::{Span, field::Empty, info_span};

/// One run of an agent, from its prompt or its resumption until it ends or waits.
pub fn turn(
    parent: &Span,
    tenant: &TenantId,
    session: &SessionId,
    agent: AgentId,
    profile: &str,
) -> Span {
    info_span!(
        parent: parent,
        "turn",
        %tenant,
        %session,
        %agent,
        otel.name = format_args!("invoke_agent {profile}"),
        otel.status_code = Empty,
        gen_ai.operation.name = "invoke_agent",
        gen_ai.conversation.id = %session,
        gen_ai.agent.id = %agent,
        gen_ai.agent.name = profile,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty,
        "error.type" = Empty,
    )
}

pub fn request(session: &SessionId, model: &str, settings: &ModelSettings) -> Span {
    let (provider, name) = model.split_once('/').unwrap_or((model, model));
    info_span!(
        "request",
        %model,
        otel.name = format_args!("chat {name}"),
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.conversation.id = %session,
        gen_ai.provider.name = provider,
        gen_ai.request.model = name,
        gen_ai.request.temperature = settings.temperature,
        gen_ai.request.max_tokens = settings.max_output_tokens.map(as_integer),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty,
        "error.type" = Empty,
    )
}

pub fn call(session: &SessionId, tool: &str, id: &CallId) -> Span {
    info_span!(
        "call",
        otel.name = format_args!("execute_tool {tool}"),
        otel.status_code = Empty,
        gen_ai.operation.name = "execute_tool",
        gen_ai.conversation.id = %session,
        gen_ai.tool.name = tool,
        gen_ai.tool.call.id = %id,
        "gen_ai.tool.type" = "function",
        "error.type" = Empty,
    )
}

pub fn record_usage(span: &Span, usage: Usage) {
    let counts = [
        ("gen_ai.usage.input_tokens", usage.input),
        ("gen_ai.usage.output_tokens", usage.output),
        ("gen_ai.usage.cache_read.input_tokens", usage.cached),
        ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write),
        ("gen_ai.usage.reasoning.output_tokens", usage.reasoning),
    ];
    for (name, count) in counts {
        span.record(name, as_integer(count));
    }
}

/// `kind` is a code, and never a message.
pub fn record_failure(span: &Span, kind: &str) {
    span.record("error.type", kind).record("otel.status_code", "error");
}

/// OpenTelemetry has only signed integers, and would export any other as text.
fn as_integer(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
