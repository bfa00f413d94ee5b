use onbook::{ErrorCode, Session};

use super::*;
use crate::support::chat::code;

/// What the model gets after the line that was typed.
async fn added(world: &World, session: &Session, line: &str) -> String {
    session.command(line).await.unwrap().finish().await.unwrap();
    let message = world.mock.last().texts().pop().unwrap();
    message.strip_prefix(line).unwrap().trim_start().to_owned()
}

#[tokio::test]
async fn each_format_fills_in_arguments_by_its_own_rules_and_only_once() {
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
    let world = World::start().await;
    let session = world.session().await;
    for (manifest, text, arguments, expected) in cases {
        let files = [("commands/c.md", text), ("commands/c.toml", text)];
        world.add(manifest, json!({"commands": "./commands"}), &files).await;
        let line = format!("/p:c {arguments}");
        assert_eq!(added(&world, &session, line.trim_end()).await, expected);
    }
}

#[tokio::test]
async fn variables_name_the_installed_copy_the_project_and_the_session() {
    let world = World::start().await;
    let content = "${CLAUDE_PLUGIN_ROOT} ${CLAUDE_PROJECT_DIR} ${CLAUDE_SESSION_ID} ${PATH}";
    world.add(CLAUDE, json!({"commands": {"c": {"content": content}}}), &[]).await;
    let session = world.session().await;
    let copy = world.copies();
    let project = world.files.project();
    let expected =
        format!("{} {} {} ${{PATH}}", copy[0].display(), project.display(), session.id());
    assert_eq!(added(&world, &session, "/c").await, expected);
}

#[tokio::test]
async fn a_full_name_and_the_projects_own_skill_are_never_shadowed() {
    let world = World::start().await;
    let skill = |front: &str, body: &str| format!("---\ndescription: d\n{front}\n---\n{body}");
    world.files.write("project/.agents/skills/own/SKILL.md", skill("", "project"));
    let first =
        [("commands/p/c.md", "first"), ("commands/c.md", "first"), ("commands/own.md", "first")];
    world.add(CLAUDE, json!({"name": "first"}), &first).await;
    let quiet = skill("user-invocable: false", "quiet");
    world
        .add(CLAUDE, json!({}), &[("commands/c.md", "p"), ("skills/quiet/SKILL.md", &quiet)])
        .await;
    let session = world.session().await;
    let cases =
        [("/p:c", "p"), ("/c", "first"), ("/own", "project"), ("/quiet", ""), ("/etc/a", "")];
    for (line, end) in cases {
        assert_eq!(added(&world, &session, line).await.rsplit('\n').next(), Some(end), "{line}");
    }

    assert_eq!(world.ask(&session, "/c").await.texts().pop().unwrap(), "/c");
    world.tenant.plugins().disable("first").await.unwrap();
    assert_eq!(added(&world, &session, "/c").await, "p");
    assert!(!session.has_command("first:c").await.unwrap());
}

#[tokio::test]
async fn a_command_that_would_grow_past_the_limit_is_refused() {
    let world = World::start().await;
    world.add(CLAUDE, json!({}), &[("commands/c.md", &"$0 ".repeat(10_000))]).await;
    let line = format!("/c {}", "x".repeat(10_000));
    let session = world.session().await;
    let ended = async { session.command(line).await?.finish().await };
    assert_eq!((code(ended.await), world.mock.requests().len()), (ErrorCode::LimitExceeded, 0));
}
