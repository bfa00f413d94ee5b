use crate::support::program::Program;

#[tokio::test]
async fn completion_scripts_contain_no_secrets_and_need_no_home() {
    let onbook = Program::configured("not a configuration").await;
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = onbook.run("completions").arg(shell).env("ONBOOK_STORE", "SECRET").await.ok();
        assert!(script.contains("older-than") && !script.contains("SECRET"), "{shell}");
    }
    assert_eq!(onbook.run("completions csh").await.status, Some(2));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn bash_completes_commands_options_and_values() {
    let onbook = Program::new().await;
    let script = onbook.files.write("onbook.bash", onbook.run("completions bash").await.ok());
    let complete = r#"source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _onbook onbook "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo -n "${COMPREPLY[@]}""#;
    for (line, offered) in [
        ("onbook doc", "doctor"),
        ("onbook session expire --ol", "--older-than"),
        ("onbook token create --role a", "admin"),
    ] {
        let mut bash = tokio::process::Command::new("bash");
        bash.args(["-c", complete, "bash"]).arg(&script).args(line.split(' '));
        assert_eq!(String::from_utf8(bash.output().await.unwrap().stdout).unwrap(), offered);
    }
}
