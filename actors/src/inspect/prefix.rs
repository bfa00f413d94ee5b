//! Where a request stops being the same as the one before.

use onbook_protocol::{
    Body, Message, PrefixBreak, RequestPlace, RequestSection, SharedPrefix, ToolDefinition,
};

use super::past_request::PastRequest;

/// `history_change` is what has rewritten the history since `before`.
pub fn shared(
    before: Option<&PastRequest>,
    sent: &PastRequest,
    history_change: Option<PrefixBreak>,
) -> SharedPrefix {
    let tool_bytes =
        |it: &ToolDefinition| it.name.len() + it.description_json.len() + it.schema_json.len();
    let sizes: [(_, Vec<_>); 3] = [
        (RequestSection::Tools, sent.tools().map(tool_bytes).collect()),
        (RequestSection::System, sent.pieces.iter().map(|piece| piece.text.len()).collect()),
        (RequestSection::Messages, sent.messages.iter().map(|it| it.body.weight()).collect()),
    ];
    let divergence = match before {
        Some(before) => Divergence::of(before, sent, history_change),
        None => Divergence::at(RequestSection::Tools, 0, None),
    };
    let Divergence { place, within, cause } = divergence;

    let mut shared = 0;
    let mut total = 0;
    for (section, sizes) in &sizes {
        if *section == place.section {
            shared = total + sizes[..place.index].iter().sum::<usize>() + within;
        }
        total += sizes.iter().sum::<usize>();
    }
    SharedPrefix::new(shared, total, (shared < total).then_some(place), cause)
}

/// The first place at which two requests differ.
struct Divergence {
    place: RequestPlace,
    /// The bytes that are shared of the item at that place.
    within: usize,
    cause: Option<PrefixBreak>,
}

impl Divergence {
    fn at(section: RequestSection, index: usize, cause: Option<PrefixBreak>) -> Self {
        Self { place: RequestPlace::new(section, index), within: 0, cause }
    }

    fn of(before: &PastRequest, sent: &PastRequest, history_change: Option<PrefixBreak>) -> Self {
        if before.spec.model != sent.spec.model {
            return Self::at(RequestSection::Tools, 0, Some(PrefixBreak::ModelSwitch));
        }
        // With native updates, a change of tools is sent among the new messages.
        let is_native =
            !before.tool_history.is_empty() && sent.tool_history.starts_with(&before.tool_history);
        if !is_native && !before.tools().eq(sent.tools()) {
            let index = before.tools().zip(sent.tools()).take_while(|(a, b)| a == b).count();
            return Self::at(RequestSection::Tools, index, Some(PrefixBreak::Tools));
        }
        if before.agent.binding.prompt != sent.agent.binding.prompt {
            let [old, new] = [before, sent].map(|it| it.agent.binding.prompt.to_string());
            let mut within = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
            let mut index = 0;
            while let Some(piece) = sent.pieces.get(index).filter(|it| it.text.len() <= within) {
                within -= piece.text.len();
                index += 1;
            }
            let divergence = Self::at(RequestSection::System, index, Some(PrefixBreak::Rebind));
            return Self { within, ..divergence };
        }
        let pairs = before.messages.iter().zip(&sent.messages);
        let index = pairs.take_while(|(a, b)| read_alike(a, b)).count();
        let summary = [before, sent].iter().any(|it| it.spec.summary.is_some());
        let cause = history_change.or(summary.then_some(PrefixBreak::Summary));
        Self::at(RequestSection::Messages, index, cause.filter(|_| index < before.messages.len()))
    }
}

/// The model does not see why a reminder was added, so only its text is compared.
fn read_alike(a: &Message, b: &Message) -> bool {
    match (&a.body, &b.body) {
        (Body::Reminder(a), Body::Reminder(b)) => a.text == b.text,
        (a, b) => a == b,
    }
}
