//! Tests that the checks of requests and answers catch each kind of error.

use std::time::Duration;

use super::script::{AnswerChecker, FILE_TEXT, MockPrompt, MockStep, Pacing, PluginVersion};

const PROMPT: MockPrompt = MockPrompt {
    plugin: PluginVersion { tenant: 7, version: 3 },
    nonce: 1,
    pacing: Pacing { latency: Duration::ZERO, chunks: 2, gap: Duration::ZERO, tool_calls: 2 },
};

#[test]
fn a_request_must_hold_its_own_tenants_newest_text_and_no_other() {
    let text = |tenant, version| PluginVersion { tenant, version }.text(300);
    let missing = Err("the request did not hold its tenant's text, whole and once;");
    for (system, expected) in [
        (text(7, 3), Ok(())),
        (text(7, 4), Ok(())),
        (text(7, 2), Err("the request was stale: version 2, not 3;")),
        (text(7, 3) + &text(8, 3), Err("the request held another tenant's text;")),
        (text(7, 3).repeat(2), missing),
        (text(7, 3)[..200].to_owned(), missing),
        (String::new(), missing),
    ] {
        let history =
            MockPrompt { plugin: PluginVersion { tenant: 7, version: 1 }, ..PROMPT }.text();
        let prompt = MockPrompt::last_in((history + &PROMPT.text()).as_bytes()).unwrap().0;
        assert_eq!(
            prompt.check_system_prompt([system.as_bytes()]),
            expected.map_err(str::to_owned),
            "{system}"
        );
    }
}

#[test]
fn an_answer_must_have_its_own_chunks_in_order_and_nothing_else() {
    let [first, second, third] = &[0, 1, 2].map(|index| PROMPT.chunk(index, Duration::ZERO, 50));
    let foreign = &MockPrompt { nonce: 2, ..PROMPT }.chunk(1, Duration::ZERO, 50);
    let cases: [(&[&str], _); 8] = [
        (&[first, second], Some(50)),
        (&[&first[..5], &format!("{}{second}", &first[5..])], Some(50)),
        (&[first], None),
        (&[second, first], None),
        (&[first, first, second], None),
        (&[first, second, third], None),
        (&[first, foreign], None),
        (&[first, second, "and more"], None),
    ];
    for (pieces, expected) in cases {
        let mut answer = AnswerChecker::new(PROMPT);
        let pushed = pieces.iter().try_for_each(|piece| answer.push(piece, drop));
        assert_eq!(pushed.and(answer.finish()).ok(), expected, "{pieces:?}");
    }
}

#[test]
fn the_mock_answers_once_each_of_its_calls_has_brought_the_files_text() {
    let step = |results, read| PROMPT.next_step(results, FILE_TEXT.repeat(read).as_bytes());
    assert!(matches!([step(0, 0), step(1, 1)], [MockStep::ReadFile(_), MockStep::ReadFile(_)]));
    assert!(matches!(step(2, 2), MockStep::Answer(_)));
    assert!(matches!(step(2, 1), MockStep::Fail(_)));
}
