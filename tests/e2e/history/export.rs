//! Export, import and delete.

use onbook::{ErrorCode, PluginUpdates, Result, StopReason};

use crate::support::{
    chat::{Chat, assert_refused, code},
    faults::Op,
    world::World,
};

/// Another home, with no sessions.
async fn elsewhere() -> Chat {
    let chat = Chat::start("default").await;
    chat.delete().await.unwrap();
    chat
}

#[tokio::test]
async fn an_export_makes_the_same_next_request_in_another_home() -> Result<()> {
    for choice in PluginUpdates::ALL {
        let here = Chat::start("plan").await;
        let there = elsewhere().await;
        here.world.install("style", "Be long.").await;
        here.set_plugin_updates(*choice).await?;
        here.ask("a").await;
        here.summarise().await;
        here.ask(&"Large text is stored apart. \"é\"\n".repeat(100)).await;
        here.set_mode("review").await?;
        for chat in [&here, &there] {
            chat.world.install("style", "Be brief.").await;
        }

        let copy = there.world.tenant.sessions().import(&here.export().await?).await?;
        assert_eq!(copy.summary().await?, here.summary().await?);
        let theirs = there.world.ask(&copy, "b").await;
        assert_eq!(theirs.text(), here.world.ask(&here, "b").await.text(), "{choice}");
    }
    Ok(())
}

#[tokio::test]
async fn an_import_follows_the_plugins_of_its_new_home() -> Result<()> {
    let here = Chat::start("default").await;
    let there = elsewhere().await;
    for text in ["One.", "Two.", "Be long."] {
        here.world.install("style", text).await;
    }
    there.world.install("style", "Be brief.").await;
    let copy = there.world.tenant.sessions().import(&here.export().await?).await?;
    let system = there.world.ask(&copy, "a").await.system();
    assert!(system.contains("Be brief.") && !system.contains("Be long."));
    Ok(())
}

#[tokio::test]
async fn an_export_saved_by_an_editor_still_reverts_past_its_checkpoint() -> Result<()> {
    let here = Chat::start("default").await;
    let there = elsewhere().await;
    here.ask("a").await;
    here.ask("b").await;
    let at = here.id_of("b").await;
    here.summarise().await;
    let saved = format!("\u{feff}{}\r\n", here.export().await?.replace('\n', "\r\n"));
    let copy = there.world.tenant.sessions().import(&saved).await?;
    copy.revert(at).await?;
    assert_eq!(there.ask_in(&copy, "c").await, "a, ok, c");
    Ok(())
}

#[tokio::test]
async fn each_kind_of_bad_export_gets_its_own_error_and_stores_nothing() -> Result<()> {
    use ErrorCode::{ExportInvalid, FormatTooNew, ModeNotFound};
    let here = Chat::start("review").await;
    let there = World::start().await;
    here.ask("a").await;
    let whole = here.export().await?;
    let lines: Vec<_> = whole.lines().collect();
    let with_line = |index: usize, line| [&lines[..index], &[line], &lines[index + 1..]].concat();
    let cases = [
        (String::new(), ExportInvalid, "heading"),
        (r#"{"type":"session","version":3}"#.into(), ExportInvalid, "heading"),
        (format!("[{}]", lines.join(",")), ExportInvalid, "reformatted"),
        (whole[..whole.len() - 9].into(), ExportInvalid, "cut short"),
        (lines[..3].join("\n"), ExportInvalid, "holds 2 records"),
        (whole.repeat(2), ExportInvalid, "not a record"),
        (with_line(2, "[]").join("\n"), ExportInvalid, "line 3 is not a record"),
        (with_line(1, lines[2]).join("\n"), ExportInvalid, "record 1"),
        (with_line(0, r#"{"onbookExport":2}"#).join("\n"), FormatTooNew, "upgrade"),
        (with_line(2, r#"{"v":2,"at":0,"data":"novel"}"#).join("\n"), FormatTooNew, "line 3"),
        (whole.clone(), ModeNotFound, "review"),
    ];
    for (text, code, words) in cases {
        assert_refused(there.tenant.sessions().import(&text).await, code, words);
    }
    assert_eq!(there.tenant.sessions().list(None, 9).await?, []);
    Ok(())
}

#[tokio::test]
async fn an_import_never_overwrites_a_session() -> Result<()> {
    let chat = Chat::start("default").await;
    let older = chat.export().await?;
    let sessions = chat.world.tenant.sessions();
    let (turn, gate) = chat.begin("a").await;
    assert_refused(sessions.import(&older).await, ErrorCode::SessionExists, "delete it first");
    gate.release();
    assert_eq!(turn.finish().await?.stop, StopReason::EndTurn);
    chat.unload().await;
    assert_refused(sessions.import(&older).await, ErrorCode::SessionExists, "delete it first");
    assert_eq!(chat.ask("b").await, "a, ok, b");

    chat.delete().await?;
    assert_eq!(chat.ask_in(&sessions.import(&older).await?, "c").await, "c");
    Ok(())
}

#[tokio::test]
async fn an_import_that_meets_a_failing_search_for_its_id_still_succeeds() -> Result<()> {
    let here = Chat::start("plan").await;
    let there = elsewhere().await;
    let export = here.export().await?;
    let sessions = there.world.tenant.sessions();
    let claim = there.faults.hold(Op::Claim);
    let release = async { claim.release() };
    let (opened, imported, ()) =
        tokio::join!(biased; sessions.open(here.id()), sessions.import(&export), release);
    assert_eq!(code(opened), ErrorCode::SessionNotFound);
    assert_eq!(there.ask_in(&imported?, "a").await, "[default>plan], a");
    Ok(())
}

#[tokio::test]
async fn of_two_imports_at_once_one_is_told_that_it_stored_nothing() -> Result<()> {
    let here = Chat::start("plan").await;
    let there = elsewhere().await;
    let export = here.export().await?;
    let sessions = there.world.tenant.sessions();
    let (first, second) = tokio::join!(biased; sessions.import(&export), sessions.import(&export));
    first?;
    assert_eq!(code(second), ErrorCode::SessionExists);
    Ok(())
}

#[tokio::test]
async fn a_delete_ends_the_turn_and_the_session_and_spares_the_rest() -> Result<()> {
    let mut chat = Chat::start("default").await;
    let other = chat.world.session().await;
    let (turn, _gate) = chat.begin("a").await;
    chat.delete().await?;
    assert_eq!(turn.finish().await?.stop, StopReason::Cancelled);
    assert_eq!(code(chat.prompt("b").await), ErrorCode::SessionNotFound);
    assert_eq!(code(chat.delete().await), ErrorCode::SessionNotFound);

    chat.world.restart().await;
    let sessions = chat.world.tenant.sessions();
    assert_eq!(code(sessions.open(chat.id()).await), ErrorCode::SessionNotFound);
    assert_eq!(sessions.list(None, 9).await?, [sessions.get(other.id())?.summary().await?]);
    Ok(())
}
