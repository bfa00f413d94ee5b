//! A model for trying Onbook without a server.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use onbook_actors::{
    NEW_SKILLS,
    ports::{Delta, DeltaStream, Model, Request},
};
use onbook_protocol::{
    Body, Fingerprints, Purpose, Reminder, Section, SegmentSource, StopReason, TextEncoding, Topic,
    Usage, named_blocks,
};

/// An offline stand-in for a model, named `echo`.
///
/// It says that it is one, and answers with what the request told it: the mode, the plugins and
/// the skills. Its token counts are estimates.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Echo;

impl Echo {
    /// The stand-in.
    pub fn new() -> Self {
        Self
    }
}

impl Model for Echo {
    fn name(&self) -> &str {
        "echo"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let mut pieces = vec!["This is echo, an offline stand-in for a model.".to_owned()];
        match request.purpose {
            Purpose::Summary => {
                // The last message asks for the summary.
                let count = request.messages.len().saturating_sub(1);
                pieces.push(format!(" It cannot summarise. Messages replaced: {count}."));
            }
            _ => {
                let mode = reminders(&request, Topic::Mode)
                    .next()
                    .map_or("default", |latest| &latest.state);
                pieces.push(format!("\nMode: {mode}"));
                pieces.push(format!("\nPlugins: {}", list(plugins(&request))));
                pieces.push(format!("\nSkills: {}", list(skills(&request))));
            }
        }
        let history: usize = request.messages.iter().map(|message| message.body.weight()).sum();
        let output = pieces.iter().map(String::len).sum();
        let usage = Usage::new(tokens(request.system.len() + history), 0, tokens(output));
        let end = [Delta::Usage(usage), Delta::Stop(StopReason::EndTurn)];
        stream::iter(pieces.into_iter().map(Delta::Text).chain(end).map(Ok)).boxed()
    }
}

/// The request's reminders on a topic, latest first.
fn reminders<'a>(request: &Request<'a>, topic: Topic) -> impl Iterator<Item = &'a Reminder> {
    request.messages.iter().rev().filter_map(move |message| match &message.body {
        Body::Reminder(reminder) if reminder.topic == topic => Some(reminder),
        _ => None,
    })
}

/// The sections of the system prompt that reminders have replaced or withdrawn.
fn overrides(request: &Request<'_>) -> Fingerprints {
    reminders(request, Topic::Plugins)
        .next()
        .map(|latest| Fingerprints::decode(&latest.state))
        .unwrap_or_default()
}

fn plugins(request: &Request<'_>) -> BTreeSet<String> {
    let segments = request.system.0.iter().filter(|segment| segment.0 == SegmentSource::Plugins);
    let mut ids: BTreeSet<String> =
        segments.flat_map(named_blocks).filter_map(|(id, _)| Some(id?.to_owned())).collect();
    for (section, fingerprint) in overrides(request).0 {
        match (section, fingerprint) {
            (Section::Plugin(id), Some(_)) => _ = ids.insert(id.to_string()),
            (Section::Plugin(id), None) => _ = ids.remove(id.as_str()),
            (Section::Skills | Section::TaskTool, _) => {}
        }
    }
    ids
}

/// The names in the skills listing. Like any model, this one has only the listing's text.
fn skills(request: &Request<'_>) -> Vec<String> {
    let listing = match overrides(request).0.iter().find(|(section, _)| *section == Section::Skills)
    {
        None => request.system.from_source(SegmentSource::Skills).map(|text| text.as_str()),
        Some((_, None)) => None,
        Some((_, Some(_))) => reminders(request, Topic::Plugins)
            .find_map(|reminder| Some(reminder.text.split_once(NEW_SKILLS)?.1)),
    };
    let lines = listing.unwrap_or_default().lines().skip_while(|line| !line.starts_with("- "));
    lines.map_while(|line| Some(line.strip_prefix("- ")?.split_once(':')?.0.to_owned())).collect()
}

fn list(names: impl IntoIterator<Item = String>) -> String {
    let names = Vec::from_iter(names);
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn tokens(bytes: usize) -> u64 {
    bytes.div_ceil(4) as u64
}
