//! Shell tests that need a separate process: environment, configuration and being killed.

use serde_json::json;

use super::{ProcessMonitor, assert_processes_ended};
use crate::support::{
    mock::Reply,
    program::{Invocation, Program},
};

const KEY: &str = "dummy-key-0123";

fn shell(program: &Program, command: &str) -> Invocation {
    program.mock.script([Reply::call("shell", json!({ "command": command })), Reply::say("Done")]);
    program.run_with_mock("run --yes Go").env("PATH", "/usr/bin:/bin").env("OPENAI_API_KEY", KEY)
}

async fn result(program: &Program, invocation: Invocation) -> String {
    invocation.await.ok();
    program.mock.last().texts().pop().unwrap()
}

#[tokio::test]
async fn a_command_inherits_only_harmless_variables_and_those_configured() {
    let program = Program::configured("[sandbox]\npass_env = ['WANTED', 'UNSET']").await;
    let invocation = shell(&program, "compgen -e | grep -v -x -e PWD -e SHLVL -e _ | sort | xargs");
    let invocation = invocation.env("WANTED", "1").env("OTHER", KEY).env("CARGO_HOME", "/none");
    let names = "CARGO_HOME GIT_TERMINAL_PROMPT HOME PATH TEMP TERM TMP TMPDIR WANTED\n";
    assert_eq!(result(&program, invocation).await, names);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_cannot_read_the_programs_environment_memory_or_files() {
    let program = Program::configured("").await;
    let files = "/proc/$PPID/{environ,mem,task/*/environ} ../home/onbook.{toml,db}";
    let try_each = format!("for file in {files}; do : <$file && echo $file; done 2>/dev/null");
    let invocation = shell(&program, &format!("cat /proc/$PPID/comm; {try_each}; true"));
    assert_eq!(result(&program, invocation).await, "onbook\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn writable_paths_are_relative_to_the_config_or_the_users_home() {
    let program = Program::configured("[sandbox]\nwritable = ['../a', '~/b', 'missing']").await;
    for folder in ["a", "u/b", "c"] {
        program.files.write(format!("{folder}/file"), "");
    }
    let invocation =
        shell(&program, "for to in a u/b c; do mkdir ../$to/new && echo $to; done 2>&-; :");
    assert_eq!(result(&program, invocation).await, "a\nu/b\n");
}

#[tokio::test]
async fn killing_the_program_ends_its_commands() {
    let program = Program::new().await;
    let monitor = ProcessMonitor::new().await;
    let temp = program.files.write("temp/file", "").with_file_name("");
    let invocation = shell(&program, &format!("{}; wait", monitor.background_child_command()));
    let mut child = invocation.env("TMPDIR", temp).spawn();
    drop(child.stdin.take());
    let socket = monitor.wait_for_child().await;
    child.kill().await.unwrap();
    assert_processes_ended(socket).await;
}
