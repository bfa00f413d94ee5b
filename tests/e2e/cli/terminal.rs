//! The interactive mode of `onbook run`, on a pseudo-terminal.

use nix::sys::{
    signal::Signal::{SIGINT, SIGTERM},
    termios::{LocalFlags, tcgetattr},
};

use crate::support::{
    mock::{DEFAULT_ANSWER, Reply},
    program::{CommandOutput, Program, column, signal},
    terminal::Terminal,
};

#[tokio::test]
async fn slash_commands_affect_the_next_request() {
    let onbook = Program::configured("compaction_tail = 1").await;
    let mut terminal = Terminal::open(&onbook).await;
    // Undo leaves its message on the line, and Ctrl-U clears it.
    for line in ["one", "/fork", "oops", "/undo", "\x15 /two"] {
        terminal.enter(line).await;
    }
    assert_eq!(onbook.mock.last().texts(), ["one", DEFAULT_ANSWER, "/two"]);

    onbook.mock.script([Reply::say("SUMMARY")]);
    for line in ["/compact", "/pla\t", "/etc/hosts"] {
        terminal.enter(line).await;
    }
    let texts = onbook.mock.last().texts();
    assert!(texts[0].contains("SUMMARY") && texts[texts.len() - 2].contains("Mode: plan"));

    for line in ["/plan", "/mode", "/mode nope", "/nope", "/help", "/plugins"] {
        terminal.enter(line).await;
    }
    let stderr = terminal.exit().await;
    let expected = "The mode is default.\nThe modes are default, plan.\n\
        error: no mode \"nope\": use default, plan\nerror: that is no command; /help lists them\n/plan ";
    assert!(stderr.contains(expected), "{stderr}");
    let list = onbook.run("session list --json").await.json();
    let [fork, _] = column(&list["sessions"], "id")[..] else { panic!("{list}") };
    assert!(stderr.ends_with(&format!("To go on later, add --session {fork}\n")));
}

#[tokio::test]
async fn ctrl_c_cancels_the_answer_and_keeps_the_conversation_open() {
    let onbook = Program::new().await;
    let mut terminal = Terminal::open(&onbook).await;
    for _ in 0..2 {
        let _gate = onbook.mock.hold();
        terminal.press("hi\r");
        terminal.wait_for_output("Hello ").await;
        signal(&terminal.child, SIGINT);
        terminal.wait_for_output("> ").await;
    }
    terminal.press("dropped\x03");
    terminal.next_prompt().await;
    terminal.enter("kept").await;
    assert_eq!(onbook.mock.last().texts(), ["hi", "Hello ", "hi", "Hello ", "kept"]);
    terminal.exit().await;

    let mut later = Terminal::open(&onbook).await;
    later.enter("\x1b[A again").await;
    assert_eq!(onbook.mock.last().texts(), ["kept again"]);
}

#[tokio::test]
async fn an_empty_conversation_is_not_stored() {
    let onbook = Program::new().await;
    let before = onbook.dump_state().await;
    let mut terminal = Terminal::open(&onbook).await;
    terminal.enter("/plan").await;
    terminal.exit().await;
    assert_eq!(onbook.dump_state().await, before);
}

#[tokio::test]
async fn terminating_at_the_prompt_restores_the_terminal() {
    let onbook = Program::new().await;
    let mut terminal = Terminal::open(&onbook).await;
    terminal.enter("hi").await;
    let echoes = || tcgetattr(&terminal.device).unwrap().local_flags.contains(LocalFlags::ECHO);
    assert!(!echoes());
    signal(&terminal.child, SIGTERM);
    assert_eq!(CommandOutput::of(terminal.child).await.status, Some(1));
    assert!(echoes());
}
