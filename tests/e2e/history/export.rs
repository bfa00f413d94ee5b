//! Export, import and delete.

use onbook::{ErrorCode, PluginUpdates, Result, StopReason};

use crate::support::{
    chat::{Chat, assert_error, error_code},
    env::TestEnv,
    faults::Op,
};

/// Another home, with no sessions.
async fn empty_home() -> Chat {
    let chat = Chat::start("default").await;
    chat.delete().await.unwrap();
    chat
}

#[tokio::test]
async fn an_export_makes_the_same_next_request_in_another_home() -> Result<()> {
    for choice in PluginUpdates::ALL {
        let source = Chat::start("plan").await;
        let target = empty_home().await;
        source.env.install("style", "Be long.").await;
        source.set_plugin_updates(*choice).await?;
        source.ask("a").await;
        source.compact_with_summary().await;
        source.ask(&"Large text is stored apart. \"é\"\n".repeat(100)).await;
        source.set_mode("review").await?;
        for chat in [&source, &target] {
            chat.env.install("style", "Be brief.").await;
        }

        let copy = target.env.tenant.sessions().import(&source.export().await?).await?;
        assert_eq!(copy.summary().await?, source.summary().await?);
        let theirs = target.env.ask(&copy, "b").await;
        assert_eq!(theirs.text(), source.env.ask(&source, "b").await.text(), "{choice}");
    }
    Ok(())
}

#[tokio::test]
async fn an_import_uses_the_plugins_of_its_new_home() -> Result<()> {
    let source = Chat::start("default").await;
    let target = empty_home().await;
    for text in ["One.", "Two.", "Be long."] {
        source.env.install("style", text).await;
    }
    target.env.install("style", "Be brief.").await;
    let copy = target.env.tenant.sessions().import(&source.export().await?).await?;
    let system = target.env.ask(&copy, "a").await.system();
    assert!(system.contains("Be brief.") && !system.contains("Be long."));
    Ok(())
}

#[tokio::test]
async fn an_export_with_a_bom_and_crlf_still_reverts_past_its_checkpoint() -> Result<()> {
    let source = Chat::start("default").await;
    let target = empty_home().await;
    source.ask("a").await;
    source.ask("b").await;
    let at = source.id_of("b").await;
    source.compact_with_summary().await;
    let saved = format!("\u{feff}{}\r\n", source.export().await?.replace('\n', "\r\n"));
    let copy = target.env.tenant.sessions().import(&saved).await?;
    copy.revert(at).await?;
    assert_eq!(target.ask_in(&copy, "c").await, "a, ok, c");
    Ok(())
}

#[tokio::test]
async fn each_kind_of_bad_export_gets_its_own_error_and_stores_nothing() -> Result<()> {
    use ErrorCode::{ExportInvalid, FormatTooNew, ModeNotFound};
    let source = Chat::start("review").await;
    let target = TestEnv::start().await;
    source.ask("a").await;
    let whole = source.export().await?;
    let lines: Vec<_> = whole.lines().collect();
    let with_line = |index: usize, line| [&lines[..index], &[line], &lines[index + 1..]].concat();
    let cases = [
        (String::new(), ExportInvalid, "heading"),
        (r#"{"type":"session","version":3}"#.into(), ExportInvalid, "heading"),
        (format!("[{}]", lines.join(",")), ExportInvalid, "heading"),
        (whole[..whole.len() - 9].into(), ExportInvalid, "cut short"),
        (lines[..3].join("\n"), ExportInvalid, "holds 2 records"),
        (whole.repeat(2), ExportInvalid, "not a record"),
        (with_line(2, "[]").join("\n"), ExportInvalid, "line 3 is not a record"),
        (with_line(1, lines[2]).join("\n"), ExportInvalid, "record 1"),
        (with_line(0, r#"{"onbookExport":3}"#).join("\n"), FormatTooNew, "upgrade"),
        (with_line(2, r#"{"v":3,"at":0,"data":"novel"}"#).join("\n"), FormatTooNew, "line 3"),
        (whole.clone(), ModeNotFound, "review"),
    ];
    for (text, code, words) in cases {
        assert_error(target.tenant.sessions().import(&text).await, code, words);
    }
    assert_eq!(target.tenant.sessions().list(None, 9).await?, []);
    Ok(())
}

#[tokio::test]
async fn an_import_never_overwrites_a_session() -> Result<()> {
    let chat = Chat::start("default").await;
    let older = chat.export().await?;
    let sessions = chat.env.tenant.sessions();
    let (turn, gate) = chat.start_held_turn("a").await;
    assert_error(sessions.import(&older).await, ErrorCode::SessionExists, "delete it first");
    gate.release();
    assert_eq!(turn.finish().await?.stop, StopReason::EndTurn);
    chat.unload().await;
    assert_error(sessions.import(&older).await, ErrorCode::SessionExists, "delete it first");
    assert_eq!(chat.ask("b").await, "a, ok, b");

    chat.delete().await?;
    assert_eq!(chat.ask_in(&sessions.import(&older).await?, "c").await, "c");
    Ok(())
}

#[tokio::test]
async fn an_import_racing_with_a_failed_open_still_succeeds() -> Result<()> {
    let source = Chat::start("plan").await;
    let target = empty_home().await;
    let export = source.export().await?;
    let sessions = target.env.tenant.sessions();
    let claim = target.faults.hold(Op::Claim);
    let release = async { claim.release() };
    let (opened, imported, ()) =
        tokio::join!(biased; sessions.open(source.id()), sessions.import(&export), release);
    assert_eq!(error_code(opened), ErrorCode::SessionNotFound);
    assert_eq!(target.ask_in(&imported?, "a").await, "[default>plan], a");
    Ok(())
}

#[tokio::test]
async fn the_second_of_two_concurrent_imports_fails_with_session_exists() -> Result<()> {
    let source = Chat::start("plan").await;
    let target = empty_home().await;
    let export = source.export().await?;
    let sessions = target.env.tenant.sessions();
    let (first, second) = tokio::join!(biased; sessions.import(&export), sessions.import(&export));
    first?;
    assert_eq!(error_code(second), ErrorCode::SessionExists);
    Ok(())
}

#[tokio::test]
async fn delete_cancels_the_turn_and_removes_only_that_session() -> Result<()> {
    let mut chat = Chat::start("default").await;
    let other = chat.env.session().await;
    let (turn, _gate) = chat.start_held_turn("a").await;
    chat.delete().await?;
    assert_eq!(turn.finish().await?.stop, StopReason::Cancelled);
    assert_eq!(error_code(chat.prompt("b").await), ErrorCode::SessionNotFound);
    assert_eq!(error_code(chat.delete().await), ErrorCode::SessionNotFound);

    chat.env.restart().await;
    let sessions = chat.env.tenant.sessions();
    assert_eq!(error_code(sessions.open(chat.id()).await), ErrorCode::SessionNotFound);
    assert_eq!(sessions.list(None, 9).await?, [sessions.get(other.id())?.summary().await?]);
    Ok(())
}
