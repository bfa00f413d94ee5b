//! Lists what a refused request could do without, the likeliest and the least costly first.

use std::iter;

use onbook_protocol::{Body, Media, Message, Omission, Seq};

use super::recovery::RefusalCause;
use crate::{
    ports::{Failure, RefusedPart},
    state::{AgentState, OutgoingRequest, RequestSpec, TurnMessages, tool_omission},
};

/// How many media are each left out alone, before several are.
const MAX_SINGLES: usize = 8;

/// What one request leaves out.
pub type Trial = Vec<Omission>;

/// The trials for the request `spec` of a turn that began after record `start`.
pub fn trials(
    agent: &AgentState,
    spec: &RequestSpec,
    start: Seq,
    cause: &RefusalCause,
) -> Vec<Trial> {
    let request = OutgoingRequest::new(agent, spec);
    let RefusalCause::Error(error) = cause else { return refused_content(agent, spec, start) };
    let newest_first = request.messages.iter().rev().flat_map(|message| message.body.media().rev());
    let media = Vec::from_iter(newest_first);
    let schema = request.output_schema.map(|schema| vec![Omission::OutputSchema(schema.hash())]);
    let tools = request.tools().definitions();

    let named = match &error.culprit {
        Some(RefusedPart::Tool(name)) => {
            tools.clone().find(|tool| tool.name == *name).map(|tool| vec![tool_omission(tool)])
        }
        Some(RefusedPart::Media(hash)) => {
            media.iter().find(|it| it.base64.hash() == *hash).map(|it| without(&[it]))
        }
        Some(RefusedPart::OutputSchema) => schema.clone(),
        None => None,
    };
    let mut trials = match (named, error.failure) {
        (Some(trial), _) => vec![trial],
        (None, Failure::BadMedia) => by_newest(&media),
        (None, Failure::BadSeal) => reasoning(&request.messages, &spec.model),
        // The tools of MCP servers come last, and are the likeliest to have an unusual schema.
        (None, Failure::BadTool) => {
            let all = Vec::from_iter(tools.map(|tool| vec![tool_omission(tool)]));
            all.into_iter().rev().collect()
        }
        (None, Failure::TooLarge) => by_size(&media),
        // A file may cost far more tokens than its size suggests.
        (None, Failure::Overflow) => {
            by_newest(&Vec::from_iter(media.into_iter().filter(|it| !it.is_image())))
        }
        (None, _) => {
            let kinds = [
                Vec::from_iter(schema),
                by_newest(&media),
                reasoning(&request.messages, &spec.model),
            ];
            let everything =
                kinds.iter().filter_map(|trials| trials.last()).flatten().cloned().collect();
            kinds.into_iter().flatten().chain([everything]).collect()
        }
    };
    let mut seen = vec![Trial::new()];
    trials.retain(|trial| {
        let is_new = !seen.contains(trial);
        seen.push(trial.clone());
        is_new
    });
    trials
}

fn without(media: &[&Media]) -> Trial {
    media.iter().map(|media| Omission::Media(media.base64.hash())).collect()
}

/// Each of the newest alone, then more and more of one kind, then all.
fn by_newest(media: &[&Media]) -> Vec<Trial> {
    let mut trials = Vec::from_iter(media.chunks(1).take(MAX_SINGLES).map(without));
    for kind in ["[file]", "[audio]", "[image]"] {
        let of_kind = Vec::from_iter(media.iter().copied().filter(|it| it.label() == kind));
        let counts =
            iter::successors(Some(2), |count| (*count < of_kind.len()).then_some(count * 2));
        trials.extend(counts.map(|count| without(&of_kind[..count.min(of_kind.len())])));
    }
    trials.push(without(media));
    trials.sort_by_key(Vec::len);
    trials
}

/// One that outweighs all the others, else the oldest until half, a quarter or none of the bytes are
/// left. Leaving out the newest would hide every further image from the model.
fn by_size(media: &[&Media]) -> Vec<Trial> {
    let total: usize = media.iter().map(|it| it.base64.len()).sum();
    let largest = media.iter().find(|it| it.base64.len() > total / 2).map(|it| without(&[it]));
    let beyond = |room: usize| {
        let mut bytes = 0;
        let fits = |it: &&&Media| {
            bytes += it.base64.len();
            bytes <= room
        };
        without(&media[media.iter().take_while(fits).count()..])
    };
    largest.into_iter().chain([total / 2, total / 4, 0].map(beyond)).collect()
}

/// The newest answer's sealed reasoning, then all of it. Only a model's own is sent to it.
fn reasoning(messages: &[Message], model: &str) -> Vec<Trial> {
    let mut sealed = messages.iter().filter(|message| {
        message.body.has_sealed_reasoning()
            && matches!(&message.body, Body::Model(answer) if *answer.model == *model)
    });
    let Some(newest) = sealed.next_back() else { return Vec::new() };
    let oldest = sealed.next().unwrap_or(newest);
    Vec::from([newest, oldest].map(|first| vec![Omission::Reasoning(first.id..=newest.id)]))
}

/// A provider goes on refusing while the cause is in the request. If that is something which an
/// earlier turn left unanswered, every later turn would be refused too.
fn refused_content(agent: &AgentState, spec: &RequestSpec, start: Seq) -> Vec<Trial> {
    let turn = TurnMessages::new(agent, start);
    let earlier = &agent.transcript[..turn.first.unwrap_or(agent.transcript.len())];
    let is_answer = |message: &Message| matches!(message.body, Body::Model(_));
    let last_answer = earlier.iter().rposition(is_answer);
    let answered = last_answer.map(|at| earlier[at].id);
    let is_new_checkpoint =
        |it: &&Message| matches!(it.body, Body::Checkpoint(_)) && Some(it.id) > answered;
    let content_from = |from: usize| -> Trial {
        let has_content =
            |it: &&Message| matches!(it.body, Body::User(_) | Body::Synthetic(_) | Body::Tool(_));
        let all = earlier[from..].iter().filter(has_content).map(|it| Omission::Content(it.id));
        all.filter(|it| !agent.omitted.contains(&(spec.model.clone(), it.clone()))).collect()
    };
    if turn.has_answer() {
        return Vec::new();
    }
    let unanswered = content_from(last_answer.unwrap_or(0));
    let is_prompt = |message: &Message| matches!(message.body, Body::User(_));
    let their_prompt = earlier[..last_answer.unwrap_or(0)].iter().rposition(is_prompt);
    let whole_turn = their_prompt.filter(|_| !unanswered.is_empty()).map(content_from);
    let checkpoint =
        earlier.first().filter(is_new_checkpoint).map(|it| vec![Omission::Content(it.id)]);
    [Some(unanswered), whole_turn, checkpoint]
        .into_iter()
        .flatten()
        .filter(|it| !it.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Block;

    use super::*;
    use crate::{
        fixtures::{TestSession, media, sealed_reasoning, tool_result, user},
        ports::ModelError,
    };

    fn trials_for(session: &TestSession, error: ModelError) -> Vec<Trial> {
        let spec = RequestSpec { model: "usual".into(), ..RequestSpec::default() };
        trials(&session.state.main, &spec, 0, &RefusalCause::Error(error))
    }

    /// The sizes of the media that each trial leaves out of a history that has these.
    fn media_trials(all: &[(&str, usize)], failure: Failure) -> Vec<Vec<usize>> {
        let mut session = TestSession::new();
        for (media_type, bytes) in all {
            session.say(media(media_type, *bytes));
        }
        let size = |omission: &Omission| {
            let mut media = session.state.main.transcript.iter().flat_map(|it| it.body.media());
            media.find(|it| Omission::Media(it.base64.hash()) == *omission).unwrap().base64.len()
        };
        let trials = trials_for(&session, ModelError::new(failure, "no"));
        trials.iter().map(|trial| trial.iter().map(size).collect()).collect()
    }

    #[test]
    fn media_are_tried_alone_and_newest_first_then_by_kind_then_all() {
        let all = [("application/pdf", 1), ("image/png", 2), ("image/png", 3)];
        let expected: [&[usize]; 5] = [&[3], &[2], &[1], &[3, 2], &[3, 2, 1]];
        for failure in [Failure::BadMedia, Failure::BadRequest] {
            assert_eq!(media_trials(&all, failure), expected);
        }
        assert_eq!(media_trials(&all, Failure::Overflow), [[1]]);
        assert!(media_trials(&all, Failure::BadSeal).is_empty());
        assert!(media_trials(&[], Failure::BadRequest).is_empty());
    }

    #[test]
    fn a_request_that_is_too_large_loses_its_one_large_file_or_else_its_oldest() {
        let of_sizes = |sizes: &[usize]| {
            media_trials(
                &Vec::from_iter(sizes.iter().map(|size| ("image/png", *size))),
                Failure::TooLarge,
            )
        };
        assert_eq!(of_sizes(&[1, 2, 90])[0], [90]);
        let expected: [&[usize]; 3] = [&[12, 13], &[11, 12, 13], &[10, 11, 12, 13]];
        assert_eq!(of_sizes(&[13, 12, 11, 10]), expected);
    }

    #[test]
    fn reasoning_is_tried_newest_first_and_a_named_tool_alone() {
        let mut session = TestSession::new();
        let [old, new] = [(); 2].map(|()| {
            session.request();
            session.answer([sealed_reasoning(), Block::Text("answer".into())])
        });
        assert_eq!(
            trials_for(&session, ModelError::new(Failure::BadSeal, "no")),
            [[Omission::Reasoning(new..=new)], [Omission::Reasoning(old..=new)]]
        );
        let culprit = Some(RefusedPart::Tool("read".to_owned()));
        let named = ModelError { culprit, ..ModelError::new(Failure::BadTool, "no") };
        let read = session.state.main.binding.tools.get("read").unwrap();
        assert_eq!(trials_for(&session, named), [[tool_omission(read)]]);
    }

    #[test]
    fn a_refusal_suspects_only_what_an_earlier_turn_left_unanswered() {
        let refusal = |session: &mut TestSession| {
            let start = session.state.last_seq;
            session.say(user("new"));
            session.request();
            trials(&session.state.main, &RequestSpec::default(), start, &RefusalCause::Declined)
        };
        let mut session = TestSession::new();
        session.turn("one", "1");
        assert!(refusal(&mut session).is_empty());

        let mut session = TestSession::new();
        let prompt = Omission::Content(session.say(user("one")));
        let [call] = session.open_calls();
        let result = Omission::Content(session.say(Body::Tool(tool_result(&call, "ok"))));
        assert_eq!(refusal(&mut session), [vec![result.clone()], vec![prompt, result]]);
    }
}
