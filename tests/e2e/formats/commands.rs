use onbook::{ErrorCode, Session};

use super::*;
use crate::support::chat::error_code;

/// Runs a slash command, and returns the text that it expanded to.
async fn expanded_command(env: &TestEnv, session: &Session, line: &str) -> String {
    session.command(line).await.unwrap().finish().await.unwrap();
    let message = env.mock.last().texts().pop().unwrap();
    message.strip_prefix(line).unwrap().trim_start().to_owned()
}

#[tokio::test]
async fn arguments_are_substituted_once_by_the_rules_of_each_format() {
    let named = "---\narguments: from to\n---\n$from>$to, $fromage";
    let cases = [
        (
            CLAUDE,
            "All: $ARGUMENTS.",
            "$0 {{args}} ${CLAUDE_PLUGIN_ROOT}",
            "All: $0 {{args}} ${CLAUDE_PLUGIN_ROOT}.",
        ),
        (CLAUDE, "$1|$ARGUMENTS[0]|$2", "\"a $1\" don't", "don't|a $1|$2"),
        (CLAUDE, "awk '{print $1}' for $5.00", "", "awk '{print $1}' for $5.00"),
        (CLAUDE, r"\$0 \\$0 \$HOME", "a", r"$0 \\a \$HOME"),
        (CLAUDE, "Go for $5", "a b", "Go for $5\n\nARGUMENTS: a b"),
        (CLAUDE, named, "a", "a>, $fromage"),
        (KIMI, "$0 $ARGUMENTS", "a $ARGUMENTS", "$0 a $ARGUMENTS"),
        (KIMI, "Go $1", "a b", "Go $1\n\nARGUMENTS: a b"),
        (GEMINI, "prompt = '{{args}} $ARGUMENTS $0'", "a {{args}}", "a {{args}} $ARGUMENTS $0"),
        (GEMINI, "prompt = 'See !{ls}'", "a", "See !{ls}"),
    ];
    let env = TestEnv::start().await;
    let session = env.session().await;
    for (manifest, text, arguments, expected) in cases {
        let files = [("commands/c.md", text), ("commands/c.toml", text)];
        env.install_plugin(manifest, json!({"commands": "./commands"}), &files).await;
        let line = format!("/p:c {arguments}");
        assert_eq!(expanded_command(&env, &session, line.trim_end()).await, expected);
    }
}

#[tokio::test]
async fn variables_expand_to_the_plugin_root_project_and_session() {
    let env = TestEnv::start().await;
    let content = "${CLAUDE_PLUGIN_ROOT} ${CLAUDE_PROJECT_DIR} ${CLAUDE_SESSION_ID} ${PATH}";
    env.install_plugin(CLAUDE, json!({"commands": {"c": {"content": content}}}), &[]).await;
    let session = env.session().await;
    let copy = env.installed_copies();
    let project = env.files.project();
    let expected =
        format!("{} {} {} ${{PATH}}", copy[0].display(), project.display(), session.id());
    assert_eq!(expanded_command(&env, &session, "/c").await, expected);
}

#[tokio::test]
async fn qualified_names_and_project_skills_are_never_shadowed() {
    let env = TestEnv::start().await;
    let skill = |front: &str, body: &str| format!("---\ndescription: d\n{front}\n---\n{body}");
    env.files.write("project/.agents/skills/own/SKILL.md", skill("", "project"));
    let first =
        [("commands/p/c.md", "first"), ("commands/c.md", "first"), ("commands/own.md", "first")];
    env.install_plugin(CLAUDE, json!({"name": "first"}), &first).await;
    let quiet = skill("user-invocable: false", "quiet");
    env.install_plugin(
        CLAUDE,
        json!({}),
        &[("commands/c.md", "p"), ("skills/quiet/SKILL.md", &quiet)],
    )
    .await;
    let session = env.session().await;
    let cases =
        [("/p:c", "p"), ("/c", "first"), ("/own", "project"), ("/quiet", ""), ("/etc/a", "")];
    for (line, end) in cases {
        assert_eq!(
            expanded_command(&env, &session, line).await.rsplit('\n').next(),
            Some(end),
            "{line}"
        );
    }

    assert_eq!(env.ask(&session, "/c").await.texts().pop().unwrap(), "/c");
    env.tenant.plugins().disable("first").await.unwrap();
    assert_eq!(expanded_command(&env, &session, "/c").await, "p");
    assert!(!session.has_command("first:c").await.unwrap());
}

#[tokio::test]
async fn a_command_that_would_grow_past_the_limit_is_refused() {
    let env = TestEnv::start().await;
    env.install_plugin(CLAUDE, json!({}), &[("commands/c.md", &"$0 ".repeat(10_000))]).await;
    let line = format!("/c {}", "x".repeat(10_000));
    let session = env.session().await;
    let ended = async { session.command(line).await?.finish().await };
    assert_eq!((error_code(ended.await), env.mock.requests().len()), (ErrorCode::LimitExceeded, 0));
}
