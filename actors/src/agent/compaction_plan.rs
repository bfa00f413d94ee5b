//! Decides what a compaction summarises, and how it keeps what the turn still needs: its request,
//! the results that the model has not seen, and the skills that it has loaded.

use onbook_protocol::{
    Body, LoadedText, Message, MessageId, Reminder, Seq, Text, TextSource, Topic,
};

use super::{
    compaction::{steps, weigh},
    turn_state::CompactionKind,
};
use crate::{
    context::reminder_for,
    mailbox::Compaction,
    ports::Remind,
    state::{
        AgentState, TurnMessages,
        window::{self, Window},
    },
    tools::cut_middle,
};

/// A result is not shortened to less than this many bytes.
const SHORTEST_RESULT: usize = 1000;

/// All sizes are weights.
pub struct PlanLimits {
    /// For recent history that stays unsummarised, although it need not.
    pub tail: usize,
    /// For all that stays.
    pub room: usize,
    pub skills: usize,
    /// For the turn's requests other than its first and its newest.
    pub requests_between: usize,
    /// The last record before the running turn. `None` if the turn has stored no request yet.
    pub turn_start: Option<Seq>,
    pub has_new_prompt: bool,
}

impl PlanLimits {
    /// `tail` is the host's choice in tokens, and `reserved` the weight of the system prompt, the
    /// tools and any new prompt.
    pub fn new(
        kind: CompactionKind,
        window: Window,
        tail: Option<u64>,
        reserved: usize,
        turn_start: Option<Seq>,
        has_new_prompt: bool,
    ) -> Self {
        let whole = window::weight(window.tokens());
        // The default is only a guess, so nothing is shortened for it until a provider has objected.
        let is_guess = window == Window::Default && kind != CompactionKind::Overflow;
        let tail = if kind == CompactionKind::HalveResults { Some(0) } else { tail };
        Self {
            tail: tail.map_or(whole / 8, window::weight),
            room: if is_guess { usize::MAX } else { (whole - whole / 8).saturating_sub(reserved) },
            skills: whole / 3,
            requests_between: whole / 4,
            turn_start,
            has_new_prompt,
        }
    }
}

#[derive(Debug, Default)]
pub struct CompactionPlan {
    /// How many leading messages are summarised. It may be none.
    pub summarised: usize,
    pub changes: Compaction,
    /// What could not stay whole, in words for the model and the user.
    pub left_out: Vec<String>,
}

impl CompactionPlan {
    /// `skills` are those that the agent has loaded and that have not been withdrawn.
    pub fn new(
        agent: &AgentState,
        skills: &[(MessageId, LoadedText)],
        limits: &PlanLimits,
    ) -> Self {
        let messages = &agent.transcript[..];
        let mut plan = Self::default();
        let mut room = limits.room;

        let turn = limits.turn_start.map(|start| TurnMessages::new(agent, start));
        let all_requests = Vec::from_iter(turn.iter().flat_map(TurnMessages::requests));
        let unseen = unseen_step(messages);
        let for_results = unseen.map_or(0, |(_, step)| least_weight(step));
        let requests = fit_requests(&all_requests, for_results, limits.requests_between, &mut room);

        let mut most =
            last_waiting(messages).filter(|_| !limits.has_new_prompt).unwrap_or(messages.len());
        if let Some((at, step)) = unseen {
            match room.checked_sub(step[0].body.weight()).and_then(|room| fit_results(step, room)) {
                Some(shortened) => {
                    most = most.min(at);
                    plan.shorten(step, shortened);
                }
                None => plan
                    .left_out
                    .push(format!("the results of {}, now summarised", tool_names(step))),
            }
        }

        plan.summarised = cut(messages, limits.tail.min(room), most, &requests).unwrap_or(0);
        let (summarised, tail) = messages.split_at(plan.summarised);
        let covered = summarised.iter().map(|message| message.id);
        let covered = covered.filter(|id| all_requests.iter().any(|request| request.id == *id));
        let (kept, lost): (Vec<_>, Vec<_>) = covered.partition(|id| requests.contains(id));
        plan.changes.kept = kept;
        if !lost.is_empty() {
            let part = if requests.is_empty() { "" } else { "part of " };
            plan.left_out.push(format!("{part}the current request, now summarised"));
        }
        plan.keep_skills(summarised, skills, room.saturating_sub(weigh(tail)).min(limits.skills));
        plan
    }

    /// Only halves the unseen results, for a request that overflows even after a compaction.
    pub fn halving_results(agent: &AgentState) -> Self {
        let mut plan = Self::default();
        if let Some((_, step)) = unseen_step(&agent.transcript) {
            plan.shorten(step, fit_results(step, weigh(&step[1..]) / 2).unwrap_or_default());
        }
        plan
    }

    pub fn is_empty(&self) -> bool {
        self.summarised == 0 && self.changes.shortened.is_empty()
    }

    fn shorten(&mut self, step: &[Message], shortened: Vec<(MessageId, Text)>) {
        if !shortened.is_empty() {
            self.left_out.push(format!("the results of {}, now shortened", tool_names(step)));
        }
        self.changes.shortened = shortened;
    }

    /// A reminder carries each skill whose text would go, the most recently loaded first.
    fn keep_skills(
        &mut self,
        summarised: &[Message],
        skills: &[(MessageId, LoadedText)],
        mut room: usize,
    ) {
        for (note, LoadedText { source, version }) in skills.iter().rev() {
            let topic = Topic::Skill(source.to_string().into());
            let Some(message) = skill_message(summarised, *note, &topic) else { continue };
            let text = match &message.body {
                _ if self.changes.kept.contains(&message.id) => continue,
                Body::Reminder(carried) => {
                    self.keep_skill(carried.clone(), source, &mut room);
                    continue;
                }
                Body::User(parts) => {
                    parts.last().map(|part| part.as_str().to_owned()).unwrap_or_default()
                }
                body => body.text(),
            };
            let text = format!("You have loaded {source}, and it still applies:\n\n{text}");
            // Even a plugin's skill has the user's or the model's arguments in it.
            let remind = Remind::new(version.to_string(), text).untrusted();
            self.keep_skill(reminder_for(topic, remind), source, &mut room);
        }
    }

    fn keep_skill(&mut self, reminder: Reminder, source: &TextSource, room: &mut usize) {
        match room.checked_sub(reminder.text.len()) {
            Some(left) => {
                *room = left;
                self.changes.reminders.insert(0, reminder);
            }
            None => self.left_out.push(format!("{source}, which can be loaded again")),
        }
    }
}

/// The message with a skill's text. The record `note` comes just before a `skill` call's result,
/// and just after a prompt that invoked the skill.
fn skill_message<'a>(
    messages: &'a [Message],
    note: MessageId,
    topic: &Topic,
) -> Option<&'a Message> {
    messages.iter().rfind(|message| match &message.body {
        Body::Tool(result) => message.id.seq() == note.seq() + 1 && !result.is_error,
        Body::User(parts) => {
            message.id.seq() + 1 == note.seq()
                && parts.len() > 1
                && parts[0].as_str().starts_with('/')
        }
        Body::Reminder(reminder) => reminder.topic == *topic && message.id > note,
        _ => false,
    })
}

/// The last answer and its results, with its index, if it made calls.
fn unseen_step(messages: &[Message]) -> Option<(usize, &[Message])> {
    let at = messages.iter().rposition(|message| matches!(message.body, Body::Model(_)))?;
    Some((at, steps(&messages[at..]).next().filter(|step| step.len() > 1)?))
}

fn tool_names(step: &[Message]) -> String {
    let Body::Model(answer) = &step[0].body else { return String::new() };
    let mut names = Vec::from_iter(answer.calls().map(|call| format!("`{}`", call.name)));
    names.dedup();
    names.join(", ")
}

/// The weight of a step whose results are shortened as far as they can be.
fn least_weight(step: &[Message]) -> usize {
    let results = step[1..].iter().map(|result| result.body.weight().min(SHORTEST_RESULT));
    weigh(&step[..1]) + results.sum::<usize>()
}

/// Takes from `room` for the turn's requests, and returns those that fit: its first, and then the
/// newest. Only the first may use what is reserved `for_results`. Those between have a limit of their
/// own, or else the messages of a long turn would fill the window and every step would compact.
fn fit_requests(
    requests: &[&Message],
    for_results: usize,
    mut for_between: usize,
    room: &mut usize,
) -> Vec<MessageId> {
    let by_priority = requests.iter().take(1).chain(requests.iter().skip(1).rev());
    let mut fitting = Vec::new();
    for (rank, request) in by_priority.enumerate() {
        let weight = request.body.weight();
        let is_between = rank > 1;
        let available = if rank == 0 { *room } else { room.saturating_sub(for_results) };
        if weight > available || (is_between && weight > for_between) {
            continue;
        }
        if is_between {
            for_between -= weight;
        }
        *room -= weight;
        fitting.push(request.id);
    }
    fitting
}

/// New texts for the results that must be shortened to fit `room` together. The longest give up the
/// most. `None` if too little would be left of them.
fn fit_results(step: &[Message], mut room: usize) -> Option<Vec<(MessageId, Text)>> {
    let mut results = Vec::from_iter(&step[1..]);
    results.sort_by_key(|message| message.body.weight());
    let mut shortened = Vec::new();
    for (index, message) in results.iter().enumerate() {
        let share = room / (results.len() - index);
        let weight = message.body.weight();
        if weight > share {
            if share < SHORTEST_RESULT {
                return None;
            }
            shortened.push((message.id, cut_middle(message.body.text(), share)));
        }
        room -= weight.min(share);
    }
    Some(shortened)
}

fn is_conversation(message: &Message) -> bool {
    !matches!(message.body, Body::Reminder(_) | Body::Checkpoint(_))
}

/// The index of the last message, if it waits for an answer.
fn last_waiting(messages: &[Message]) -> Option<usize> {
    let last = messages.iter().rposition(is_conversation)?;
    matches!(messages[last].body, Body::User(_) | Body::Synthetic(_)).then_some(last)
}

/// How many leading messages to summarise, up to `most`. `None` if that would free nothing.
///
/// What stays is the longest run of whole steps that weighs at most `tail` and at most half of the
/// history.
fn cut(messages: &[Message], tail: usize, most: usize, kept: &[MessageId]) -> Option<usize> {
    let budget = tail.min(weigh(messages) / 2);
    let mut cut = messages.len();
    let mut weight = 0;
    for step in steps(messages).rev() {
        weight += weigh(step);
        if weight > budget {
            break;
        }
        cut -= step.len();
    }
    // Summarising only reminders, a checkpoint and what is kept frees nothing.
    let first = messages.iter().position(|it| is_conversation(it) && !kept.contains(&it.id))?;
    let least = first + steps(&messages[first..]).next()?.len();
    (least <= most).then(|| cut.clamp(least, most))
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Hash, Record};

    use super::*;
    use crate::fixtures::{MAIN, TestSession, history_of_kinds, id, tool_result, user};

    const AMPLE: PlanLimits = PlanLimits {
        tail: 0,
        room: usize::MAX,
        skills: usize::MAX,
        requests_between: usize::MAX,
        turn_start: None,
        has_new_prompt: false,
    };

    #[test]
    fn the_tail_is_whole_steps_within_its_budget_and_half_of_the_history() {
        // The history, the tail's budget, whether a new prompt follows, and what is summarised.
        let cases = [
            ("uauaua", 200, true, "uaua"),
            ("uauaua", 199, true, "uauau"),
            ("uauaua", 9999, true, "uau"),
            ("uauaua", 0, true, "uauaua"),
            ("uauatta", 300, true, "uauatt"),
            // The message that the next request answers stays, and so do unseen results.
            ("uau", 0, false, "ua"),
            ("uaur", 0, false, "ua"),
            ("uau", 0, true, "uau"),
            ("u", 0, false, ""),
            ("uauatt", 0, true, "uau"),
            // A checkpoint and reminders alone are not worth a summary.
            ("crua", 9999, true, "cru"),
            ("cru", 0, false, ""),
            ("cr", 0, true, ""),
            ("", 0, true, ""),
        ];
        for (kinds, tail, has_new_prompt, expected) in cases {
            let agent = AgentState {
                transcript: history_of_kinds(kinds).into(),
                ..TestSession::new().state.main
            };
            let plan =
                CompactionPlan::new(&agent, &[], &PlanLimits { tail, has_new_prompt, ..AMPLE });
            assert_eq!(&kinds[..plan.summarised], expected, "{kinds} {tail} {has_new_prompt}");
        }
    }

    /// A session in mid-turn, with results of these sizes, and the record before that turn.
    fn with_results(sizes: [usize; 2]) -> (TestSession, Option<Seq>) {
        let mut session = TestSession::new();
        session.turn("old", "answer");
        let start = session.state.last_seq;
        session.say(user("compare"));
        for (call, size) in session.open_calls::<2>().iter().zip(sizes) {
            session.say(Body::Tool(tool_result(call, &"x".repeat(size))));
        }
        (session, Some(start))
    }

    #[test]
    fn the_request_and_the_unseen_results_stay_and_only_what_cannot_fit_is_cut() {
        let (session, turn_start) = with_results([2000, 20_000]);
        let agent = &session.state.main;
        let plan =
            |room| CompactionPlan::new(agent, &[], &PlanLimits { room, turn_start, ..AMPLE });

        let whole = plan(30_000);
        assert_eq!((whole.summarised, &whole.changes.kept[..]), (3, &[agent.transcript[2].id][..]));
        assert!(whole.changes.shortened.is_empty() && whole.left_out.is_empty());

        let tight = plan(10_000);
        let [(id, text)] = &tight.changes.shortened[..] else { panic!("{tight:?}") };
        assert!(*id == agent.transcript[5].id && (7000..8000).contains(&text.len()));
        assert_eq!(tight.left_out, ["the results of `read`, now shortened"]);

        let none = plan(1000);
        assert_eq!((none.summarised, none.changes.kept.len()), (6, 1));
        assert_eq!(none.left_out, ["the results of `read`, now summarised"]);
    }

    #[test]
    fn steering_stays_newest_first_and_never_displaces_short_results() {
        let mut session = TestSession::new();
        let turn_start = Some(session.state.last_seq);
        let [first, old, new, newest] = [(); 4].map(|()| {
            let request = session.say(user(&"x".repeat(1000)));
            let [call] = session.open_calls();
            session.say(Body::Tool(tool_result(&call, &"x".repeat(500))));
            request
        });
        // The room, the limit for the requests between, and what is kept.
        let cases: [(_, _, &[_]); 3] = [
            (9000, 9000, &[first, old, new, newest]),
            (9000, 1500, &[first, new, newest]),
            (3300, 9000, &[first, newest]),
        ];
        for (room, requests_between, kept) in cases {
            let limits = PlanLimits { room, requests_between, turn_start, ..AMPLE };
            let plan = CompactionPlan::new(&session.state.main, &[], &limits);
            assert_eq!((plan.summarised, &plan.changes.kept[..]), (10, kept));
            let left_out =
                (kept.len() < 4).then_some("part of the current request, now summarised");
            assert_eq!(plan.left_out, Vec::from_iter(left_out));
        }
    }

    #[test]
    fn results_are_halved_only_while_enough_is_left_of_them() {
        for (size, expected) in [(9000, 2), (1500, 0)] {
            let plan = CompactionPlan::halving_results(&with_results([size; 2]).0.state.main);
            assert_eq!((plan.summarised, plan.changes.shortened.len()), (0, expected));
        }
    }

    #[test]
    fn a_loaded_skill_is_carried_through_each_compaction_or_named() {
        let mut session = TestSession::new();
        let [call] = session.open_calls();
        let source = TextSource::Skill { plugin: Some(id("home")), name: "tidy".to_owned() };
        session.apply(Record::TextLoaded {
            agent: MAIN,
            text: LoadedText { source, version: Hash::default() },
        });
        session.say(Body::Tool(tool_result(&call, "Sweep first.")));
        for _ in 0..2 {
            let [_, through] = session.turn("more", "answer");
            let agent = &session.state.main;
            let no_room = CompactionPlan::new(
                agent,
                &agent.loaded_texts,
                &PlanLimits { skills: 10, ..AMPLE },
            );
            assert_eq!(no_room.left_out, ["skill home:tidy, which can be loaded again"]);

            let mut plan = CompactionPlan::new(agent, &agent.loaded_texts, &AMPLE);
            let reminder = plan.changes.reminders.remove(0);
            assert_eq!(reminder.text.matches("still applies:\n\nSweep first.\n</").count(), 1);
            assert!(!reminder.is_trusted);
            session.compact(through);
            session.say(Body::Reminder(reminder));
        }
    }
}
