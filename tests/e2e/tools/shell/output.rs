//! Shell output, in the tool result and in streamed events.

use onbook::{Approval, Event, Limits};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{ProcessMonitor, run};
use crate::support::{env::TestEnv, mock::Reply};

#[tokio::test]
async fn a_result_has_the_output_and_the_exit_status() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    let cwd = format!("{}\n", env.files.project().display());
    let too_long = format!(": {}", "x".repeat(128 << 10));
    let refusal = "A command may have 131071 bytes, and no NUL. Put the data in a file.";
    for (command, text, is_error) in [
        ("echo 1; echo 2 >&2; echo 3 >/dev/stdout; echo 4 >/dev/stderr", "1\n2\n3\n4\n", false),
        ("pwd", &cwd, false),
        ("cat", "[no output]", false),
        ("[[ -n $BASH ]] && echo $0", "bash\n", false),
        (r"printf 'a\xffb\xe2\x82'", "a\u{fffd}b\u{fffd}", false),
        ("exec >&- 2>&-; exit 3", "[exit code 3]", true),
        ("echo no; false", "no\n[exit code 1]", true),
        ("printf no; kill -TERM $$", "no\n[signal: 15 (SIGTERM)]", true),
        ("--version 2>/dev/null", "[exit code 127]", true),
        ("echo \0", refusal, true),
        (&too_long, refusal, true),
    ] {
        let end = run(&env, &session, command).await;
        assert_eq!((end.text.as_str(), end.is_error), (text, is_error), "{command:.80}");
    }
}

#[tokio::test]
async fn long_output_keeps_its_start_and_end_and_counts_the_rest() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    let limit = Limits::default().tool_result_bytes;
    let euros = |count: usize| format!("yes € | head -n {count} | tr -d '\\n'");

    let fits = run(&env, &session, &euros(limit / 3)).await;
    assert_eq!(fits.text, "€".repeat(limit / 3));

    for count in [limit / 3, limit, 1_000_000] {
        let command = format!("printf A; {}; printf Z; exit 2", euros(count));
        let text = run(&env, &session, &command).await.text;
        let [head, mark, tail, ending] = text.split('\n').collect::<Vec<_>>()[..] else { panic!() };
        assert_eq!([head.trim_end_matches('€'), tail.trim_start_matches('€')], ["A", "Z"]);
        let cut = count * 3 + 2 - head.len() - tail.len();
        assert_eq!([mark, ending], [&format!("[{cut} bytes cut]"), "[exit code 2]"]);
        assert!((limit - 64..=limit).contains(&text.len()));
    }
}

#[tokio::test]
async fn output_streams_in_whole_characters_up_to_a_limit() {
    let env = TestEnv::start().await;
    let monitor = ProcessMonitor::new().await;
    let session = env.session().await;
    let flood = r"printf '\xac'; yes | head -c 5000000";
    let command =
        format!(r"{}; printf 'a\xe2\x82'; read -r <&3; {flood}", monitor.connect_command());
    env.mock.script([Reply::call("shell", json!({ "command": command })), Reply::say("Done")]);

    let mut turn = session.prompt("Go").await.unwrap();
    let mut shown = Vec::new();
    while let Some(event) = turn.next().await {
        match event {
            Event::Permission(permission) => permission.answer(Approval::AllowOnce),
            Event::ToolOutput(_, text) => {
                if shown.is_empty() {
                    monitor.0.accept().await.unwrap().0.write_all(b"\n").await.unwrap();
                }
                shown.push(text);
            }
            _ => {}
        }
    }
    let lines = "y\n".repeat((128 << 10) - 2);
    assert_eq!(shown[0], "a");
    assert!(shown[1..].concat() == format!("€{lines}\n[further output is not shown]\n"));
}

#[tokio::test]
async fn a_missing_working_directory_is_reported() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    env.ask(&session, "Hello").await;
    std::fs::remove_dir_all(env.files.project()).unwrap();
    let end = run(&env, &session, "true").await;
    let start = format!("could not start in {}", env.files.project().display());
    assert!(end.is_error && end.text.contains(&start), "{end:?}");
}
