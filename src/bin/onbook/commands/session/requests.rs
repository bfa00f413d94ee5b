//! `onbook session requests` and `onbook session request`.

use onbook::{
    Error, PromptSource, RebuiltRequest, RequestChange, RequestMessage, RequestSummary, Session,
    SharedPrefix, Usage, model::Purpose,
};
use serde_json::json;

use crate::{
    error::CliResult,
    output::{Output, table, token_counts},
};

pub async fn list(session: &Session, output: Output) -> CliResult {
    let requests = session.requests(None, usize::MAX).await?;
    let row = |request: &RequestSummary| {
        let RequestSummary { id, at, agent, model, generation, usage, .. } = request;
        let id = id.to_string();
        let at = at.to_string();
        let agent = agent.to_string();
        [
            id,
            at,
            agent,
            purpose(request).into(),
            model.clone(),
            generation.to_string(),
            tokens(*usage),
        ]
    };
    output.result(&json!({ "requests": requests }), || match &requests[..] {
        [] => vec!["The session has made no model request.".to_owned()],
        all => {
            let heading = ["N", "TIME", "AGENT", "PURPOSE", "MODEL", "GENERATION", "TOKENS"];
            table(heading, all.iter().map(row).collect())
        }
    })
}

pub fn body(request: &RebuiltRequest, output: Output) -> CliResult {
    let RequestSummary { id, model, .. } = &request.summary;
    output.text(request.body.as_ref().ok_or_else(|| {
        Error::invalid(format!(
            "model {} gives no body for request {id}; leave out --body to see what the request held",
            Error::quote(model)
        ))
    })?)
}

pub fn show(request: &RebuiltRequest, output: Output) -> CliResult {
    output.result(request, || {
        let summary @ RequestSummary { id, at, agent, model, generation, usage, .. } =
            &request.summary;
        let tools: Vec<_> = request.tools.iter().map(|tool| tool.name.as_str()).collect();
        let heading = [
            format!("Request  {id}, a {} by {agent} at {at}", purpose(summary)),
            format!("Model    {model}, at generation {generation}"),
            format!("Tokens   {}", tokens(*usage)),
            format!("Prefix   {}", prefix(&request.cache)),
            format!("Change   {}", change(&request.change)),
            format!("Tools    {}", tools.join(", ")),
        ];
        let system = request.system.iter().map(|piece| {
            let source = source(piece.source, piece.name.as_deref());
            section(&format!("system: {source}"), piece.text.trim())
        });
        heading.into_iter().chain(system).chain(request.messages.iter().map(message))
    })
}

fn purpose(request: &RequestSummary) -> &'static str {
    if request.purpose == Purpose::Summary { "summary" } else { "step" }
}

fn tokens(usage: Option<Usage>) -> String {
    usage.map_or_else(|| "not counted".to_owned(), token_counts)
}

fn prefix(SharedPrefix { shared_bytes, total_bytes, broken_by, .. }: &SharedPrefix) -> String {
    let broken = broken_by.map(|cause| format!(", broken by: {cause}")).unwrap_or_default();
    format!("{shared_bytes} of {total_bytes} bytes as in the request before{broken}")
}

fn change(change: &RequestChange) -> String {
    let Some(previous) = change.previous else { return "its agent's first request".to_owned() };
    let system = change.system.iter();
    let system = system
        .map(|piece| format!("{} {}; ", source(piece.source, piece.name.as_deref()), piece.change));
    let tools = [
        (&change.tools_added, "added"),
        (&change.tools_removed, "removed"),
        (&change.tools_changed, "changed"),
    ];
    let tools = tools
        .into_iter()
        .flat_map(|(names, how)| names.iter().map(move |name| format!("tool {name} {how}; ")));
    format!(
        "since {previous}: {}{} messages kept, {} removed, {} added",
        system.chain(tools).collect::<String>(),
        change.messages_kept,
        change.messages_removed,
        change.messages_added
    )
}

fn source(source: PromptSource, name: Option<&str>) -> String {
    match (source, name) {
        (_, Some(name)) => format!("{source} {name}"),
        (PromptSource::AgentsMd | PromptSource::Plugin, None) => format!("{source} (heading)"),
        _ => source.to_string(),
    }
}

fn message(RequestMessage { message, calls, .. }: &RequestMessage) -> String {
    let reminder =
        message.reminder.as_ref().map(|note| format!(" ({}: {})", note.topic, note.reason));
    let mut text = message.text.clone();
    for call in calls {
        text += &format!("\n{} {}", call.name, call.arguments);
    }
    section(
        &format!("{} {}{}", message.id, message.origin, reminder.unwrap_or_default()),
        text.trim(),
    )
}

/// A heading and its text. The text is indented, so that it cannot look like another heading.
fn section(heading: &str, text: &str) -> String {
    format!("\n{heading}\n    {}", text.replace('\n', "\n    "))
}
