//! What takes a process of its own: its environment, its configuration and its death.

use serde_json::json;

use super::{Tether, all_ended};
use crate::support::{
    mock::Reply,
    program::{Call, Program},
};

const KEY: &str = "dummy-key-0123";

fn shell(program: &Program, command: &str) -> Call {
    program.mock.script([Reply::call("shell", json!({ "command": command })), Reply::say("Done")]);
    program.mocked("run --yes Go").env("PATH", "/usr/bin:/bin").env("OPENAI_API_KEY", KEY)
}

async fn result(program: &Program, call: Call) -> String {
    call.await.ok();
    program.mock.last().texts().pop().unwrap()
}

#[tokio::test]
async fn a_command_inherits_only_harmless_variables_and_those_configured() {
    let program = Program::configured("[sandbox]\npass_env = ['WANTED', 'UNSET']").await;
    let call = shell(&program, "compgen -e | grep -v -x -e PWD -e SHLVL -e _ | sort | xargs");
    let call = call.env("WANTED", "1").env("OTHER", KEY).env("CARGO_HOME", "/none");
    let names = "CARGO_HOME GIT_TERMINAL_PROMPT HOME PATH TEMP TERM TMP TMPDIR WANTED\n";
    assert_eq!(result(&program, call).await, names);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_cannot_read_the_programs_environment_memory_or_files() {
    let program = Program::configured("").await;
    let files = "/proc/$PPID/{environ,mem,task/*/environ} ../home/onbook.{toml,db}";
    let try_each = format!("for file in {files}; do : <$file && echo $file; done 2>/dev/null");
    let call = shell(&program, &format!("cat /proc/$PPID/comm; {try_each}; true"));
    assert_eq!(result(&program, call).await, "onbook\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn writable_paths_start_at_the_configuration_or_the_users_home() {
    let program = Program::configured("[sandbox]\nwritable = ['../a', '~/b', 'missing']").await;
    for folder in ["a", "u/b", "c"] {
        program.files.write(format!("{folder}/file"), "");
    }
    let call = shell(&program, "for to in a u/b c; do mkdir ../$to/new && echo $to; done 2>&-; :");
    assert_eq!(result(&program, call).await, "a\nu/b\n");
}

#[tokio::test]
async fn killing_the_program_ends_its_commands() {
    let program = Program::new().await;
    let tether = Tether::new().await;
    let temp = program.files.write("temp/file", "").with_file_name("");
    let call = shell(&program, &format!("{}; wait", tether.tie_child()));
    let mut child = call.env("TMPDIR", temp).spawn();
    drop(child.stdin.take());
    let line = tether.held().await;
    child.kill().await.unwrap();
    all_ended(line).await;
}
