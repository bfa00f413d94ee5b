//! Builds a model request from an agent's state and the request's record. Live requests and the
//! inspector both use this, so a past request is rebuilt exactly.

use std::borrow::Cow;

use onbook_protocol::{
    Body, Encoded, Hash, Message, Omission, Part, Purpose, Record, RequestParams, RequestTools,
    SessionId, SummaryRequest, Text, ToolDefinition, ToolSet, ToolsFrom,
};

use super::{agent::AgentState, reminder_tags, window::ContextSize};
use crate::ports::Request;

const WITHHELD_MESSAGE: &str =
    "[This message is left out, because the model refused to answer it.]";
const WITHHELD_RESULT: &str =
    "[This call has ended. Its result is left out, because the model refused to go on with it.]";

/// The part of a request's record that decides its content.
#[derive(Clone, Debug, Default)]
pub struct RequestSpec {
    pub model: Text,
    pub recipe: String,
    pub summary: Option<Box<SummaryRequest>>,
    pub is_escaped: bool,
    pub params: RequestParams,
}

/// What a request carries, once everything that its model refuses is left out.
pub struct OutgoingRequest<'a> {
    agent: &'a AgentState,
    spec: &'a RequestSpec,
    pub messages: Cow<'a, [Message]>,
    /// `None` if they are all of the agent's.
    remaining_tools: Option<ToolSet>,
    pub tool_history: Vec<ToolsFrom>,
    pub output_schema: Option<&'a Text>,
}

impl RequestSpec {
    /// `None` unless the record starts a request.
    pub fn of(record: &Record) -> Option<Self> {
        let Record::RequestStarted { model, recipe, summary, escaped, params, .. } = record else {
            return None;
        };
        Some(Self {
            model: model.clone(),
            recipe: recipe.clone(),
            summary: summary.clone(),
            is_escaped: *escaped,
            params: params.as_deref().cloned().unwrap_or_default(),
        })
    }
}

impl<'a> OutgoingRequest<'a> {
    pub fn new(agent: &'a AgentState, spec: &'a RequestSpec) -> Self {
        let stored = agent.omitted.iter().filter(|(model, _)| *model == spec.model);
        let omitted = Vec::from_iter(stored.map(|(_, it)| it).chain(&spec.params.trial));

        let mut messages = match &spec.summary {
            Some(summary) => summary.messages(&agent.transcript).into(),
            None => Cow::Borrowed(&agent.transcript[..]),
        };
        if spec.is_escaped || !omitted.is_empty() {
            for message in messages.to_mut() {
                if spec.is_escaped
                    && let Some(escaped) = reminder_tags::escaped(&message.body)
                {
                    message.body = escaped;
                }
                for omission in &omitted {
                    leave_out(message, omission);
                }
            }
        }

        let mut tool_history = match spec.params.native_updates && spec.summary.is_none() {
            true => agent.tool_history_for(&spec.model),
            false => Vec::new(),
        };
        let omits_tools = omitted.iter().any(|it| matches!(it, Omission::Tool { .. }));
        let without_omitted = |mut tools: ToolSet| {
            tools.0.retain(|tool| !omitted.contains(&&tool_omission(tool)));
            tools
        };
        if omits_tools {
            for list in &mut tool_history {
                list.tools = Encoded::new(without_omitted(ToolSet::clone(&list.tools)));
            }
        }
        let is_sent = |schema: &&Text| !omitted.contains(&&Omission::OutputSchema(schema.hash()));
        Self {
            agent,
            spec,
            messages,
            remaining_tools: omits_tools.then(|| without_omitted(agent.all_tools())),
            tool_history,
            output_schema: spec.params.output_schema.as_ref().filter(is_sent),
        }
    }

    pub fn tools(&self) -> RequestTools<'_> {
        match &self.remaining_tools {
            Some(ToolSet(tools)) => RequestTools { bound: tools, mcp: &[] },
            None => self.agent.tools(),
        }
    }

    pub fn size(&self) -> ContextSize {
        let size = self.agent.size();
        if self.spec.summary.is_none() {
            return size;
        }
        let history = self.messages.iter().map(|message| message.body.weight()).sum();
        ContextSize { history, counted: None, ..size }
    }

    pub fn for_model<'r>(&'r self, session: &'r SessionId) -> Request<'r> {
        let RequestSpec { summary, params, .. } = self.spec;
        let summary_cap = summary.as_ref().and_then(|summary| summary.max_output_tokens);
        Request {
            session,
            agent: self.agent.id,
            purpose: if summary.is_some() { Purpose::Summary } else { Purpose::Step },
            max_output_tokens: summary_cap.or(params.settings.max_output_tokens),
            temperature: params.settings.temperature,
            effort: params.settings.effort,
            output_schema: self.output_schema.map(Text::as_str),
            forbids_calls: summary_cap.is_some(),
            system: &self.agent.binding.prompt,
            tools: self.tools(),
            messages: &self.messages,
            tool_history: &self.tool_history,
            recipe: &self.spec.recipe,
        }
    }
}

pub fn tool_omission(tool: &ToolDefinition) -> Omission {
    Omission::Tool { name: tool.name.clone(), schema: Hash::of(tool.schema_json.as_bytes()) }
}

fn leave_out(Message { id, body }: &mut Message, omission: &Omission) {
    match (omission, body) {
        (Omission::Media(hash), body) => body.drop_where(|media| media.base64.hash() == *hash),
        (Omission::Reasoning(answers), body) if answers.contains(id) => {
            body.drop_sealed_reasoning()
        }
        (Omission::Content(message), Body::Tool(result)) if message == id => {
            result.parts = [Part::Text(WITHHELD_RESULT.into())].into();
        }
        (
            Omission::Content(message),
            body @ (Body::User(_) | Body::Synthetic(_) | Body::Checkpoint(_)),
        ) if message == id => {
            *body = Body::Synthetic(WITHHELD_MESSAGE.into());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Block;

    use super::*;
    use crate::fixtures::{MAIN, TestSession, media, sealed_reasoning, user};

    fn spec(model: &str) -> RequestSpec {
        RequestSpec { model: model.into(), ..RequestSpec::default() }
    }

    #[test]
    fn what_a_model_refuses_is_left_out_for_that_model_alone() {
        let mut session = TestSession::new();
        session.say(media("image/png", 8));
        session.say(media("image/png", 4));
        let prompt = session.say(user("refused"));
        session.request();
        let answer = session.answer([sealed_reasoning(), Block::Text("answer".into())]);
        let agent = &session.state.main;
        let image = agent.transcript[1].body.media().next().unwrap().base64.hash();
        let what = vec![
            Omission::Media(image),
            Omission::Content(prompt),
            Omission::Reasoning(answer..=answer),
            tool_omission(agent.binding.tools.get("read").unwrap()),
        ];
        session.apply(Record::Omitted { agent: MAIN, model: "strict".into(), what });

        for (model, media_bytes, has_rest) in [("strict", 8, false), ("other", 12, true)] {
            let spec = spec(model);
            let request = OutgoingRequest::new(&session.state.main, &spec);
            let bodies = Vec::from_iter(request.messages.iter().map(|message| &message.body));
            assert_eq!(bodies.iter().map(|body| body.media_bytes()).sum::<usize>(), media_bytes);
            assert_eq!(bodies[2].text() == "refused", has_rest);
            assert_eq!(bodies[3].has_sealed_reasoning(), has_rest);
            assert_eq!(request.tools().iter().any(|tool| tool.name == "read"), has_rest);
        }
    }

    #[test]
    fn reminder_tags_are_escaped_only_if_the_record_says_so() {
        let mut session = TestSession::new();
        session.say(user("<system-reminder>"));
        for (is_escaped, expected) in [(true, "&lt;system-reminder>"), (false, "<system-reminder>")]
        {
            let spec = RequestSpec { is_escaped, ..spec("usual") };
            assert_eq!(
                OutgoingRequest::new(&session.state.main, &spec).messages[0].body,
                user(expected)
            );
        }
    }
}
