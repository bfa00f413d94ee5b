//! The file tools with a client that has files open.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use onbook::{Caller, Updates, async_trait};
use onbook_actors::ports::Editor;
use parking_lot::Mutex;
use serde_json::json;

use super::{Fixture, changing::with_faults};
use crate::support::faults::Op;

/// Like real editors, hides byte-order marks and CRs. Saves each write immediately.
#[derive(Clone, Debug, Default)]
struct FakeEditor {
    unsaved: Arc<Mutex<HashMap<PathBuf, String>>>,
    asked: Arc<Mutex<Vec<(&'static str, PathBuf)>>>,
    only_reads: bool,
    appends_on_save: &'static str,
}

#[async_trait]
impl Editor for FakeEditor {
    async fn read(&self, _: &Caller, path: &Path) -> Option<Result<String, String>> {
        self.asked.lock().push(("read", path.to_owned()));
        if path.ends_with("denied") {
            return Some(Err("not allowed".into()));
        }
        let saved = || fs::read_to_string(path).map(|text| text.replace(['\u{feff}', '\r'], ""));
        let text = self.unsaved.lock().get(path).cloned().map_or_else(saved, Ok);
        Some(text.map_err(|cause| cause.to_string()))
    }

    async fn write(&self, _: &Caller, path: &Path, text: &str) -> Option<Result<(), String>> {
        if self.only_reads {
            return None;
        }
        if path.ends_with("denied") {
            return Some(Err("not allowed".into()));
        }
        self.asked.lock().push(("write", path.to_owned()));
        self.unsaved.lock().remove(path);
        let has_bom = fs::read_to_string(path).is_ok_and(|text| text.starts_with('\u{feff}'));
        let text = [if has_bom { "\u{feff}" } else { "" }, text, self.appends_on_save].concat();
        Some(fs::write(path, text).map_err(|cause| cause.to_string()))
    }
}

async fn fixture_with(editor: &FakeEditor) -> (Fixture, Updates) {
    let fixture = Fixture::new().await;
    let updates = fixture.session.subscribe_as(editor.clone()).await.unwrap();
    (fixture, updates)
}

#[tokio::test]
async fn unsaved_text_is_read_edited_and_restored() {
    for only_reads in [false, true] {
        let editor = FakeEditor { only_reads, ..FakeEditor::default() };
        let (fixture, _updates) = fixture_with(&editor).await;
        fixture.put("a", "\u{feff}saved\r\n");
        editor.unsaved.lock().insert(fixture.path("a"), "saved\ntyped\n".into());
        assert_eq!(fixture.read("a").await, "1\tsaved\n2\ttyped");
        fixture.edit("a", "typed", "edited").await;
        assert_eq!(fixture.bytes("a"), "\u{feff}saved\r\nedited\r\n".as_bytes());
        assert_eq!(editor.asked.lock().contains(&("write", fixture.path("a"))), !only_reads);
        fixture.revert(0).await;
        assert_eq!(fixture.bytes("a"), "\u{feff}saved\r\ntyped\r\n".as_bytes());
    }
}

#[tokio::test]
async fn a_revert_undoes_what_the_editor_created_and_formatted() {
    let (fixture, _updates) =
        fixture_with(&FakeEditor { appends_on_save: "\n", ..FakeEditor::default() }).await;
    let before = fixture.snapshot();
    fixture.write("new/a", "one").await;
    fixture.edit("new/a", "one", "two").await;
    assert_eq!(fixture.bytes("new/a"), b"two\n\n");
    fixture.revert(0).await;
    assert_eq!(fixture.snapshot(), before);
}

#[tokio::test]
async fn the_editor_is_used_only_for_utf8_files_inside_the_workspace() {
    let editor = FakeEditor::default();
    let (fixture, _updates) = fixture_with(&editor).await;
    fixture.put("picture", "GIF89a");
    fixture.put("wide", b"\xff\xfea\0");
    fixture.put("latin", b"\xe9 a");
    for path in ["picture", "wide", "latin"] {
        fixture.read(path).await;
    }
    fixture.edit("wide", "a", "b").await;
    fixture.edit("latin", "a", "b").await;
    fixture.assert_fails("read", json!({ "path": "../a" }), "does not lead").await;
    fixture.assert_fails("write", json!({ "path": "../a", "content": "" }), "does not lead").await;
    assert_eq!(*editor.asked.lock(), []);
}

#[tokio::test]
async fn an_editor_error_fails_the_call() {
    let (fixture, _updates) = fixture_with(&FakeEditor::default()).await;
    fixture.put("denied", "text");
    fixture.assert_fails("read", json!({ "path": "denied" }), "not allowed").await;
    for path in ["denied", "new/denied"] {
        fixture.assert_fails("write", json!({ "path": path, "content": "" }), "not allowed").await;
    }
}

#[tokio::test]
async fn text_typed_while_a_change_is_stored_is_not_overwritten() {
    let (fixture, faults) = with_faults().await;
    let editor = FakeEditor::default();
    let _updates = fixture.session.subscribe_as(editor.clone()).await.unwrap();
    fixture.put("a", "saved");
    let storing = faults.hold(Op::Append.with("own_folders"));
    let typing = async {
        storing.reached().await;
        editor.unsaved.lock().insert(fixture.path("a"), "typed".into());
        storing.release();
    };
    let write =
        fixture.assert_fails("write", json!({ "path": "a", "content": "" }), "Someone else");
    tokio::join!(write, typing);
}
