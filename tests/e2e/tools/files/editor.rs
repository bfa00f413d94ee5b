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

use super::{Desk, changing::with_faults};
use crate::support::faults::Op;

/// Like real editors, it hides byte-order marks and CRs. It saves each write at once.
#[derive(Clone, Debug, Default)]
struct Buffers {
    unsaved: Arc<Mutex<HashMap<PathBuf, String>>>,
    asked: Arc<Mutex<Vec<(&'static str, PathBuf)>>>,
    only_reads: bool,
    appends_on_save: &'static str,
}

#[async_trait]
impl Editor for Buffers {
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
        let has_mark = fs::read_to_string(path).is_ok_and(|text| text.starts_with('\u{feff}'));
        let text = [if has_mark { "\u{feff}" } else { "" }, text, self.appends_on_save].concat();
        Some(fs::write(path, text).map_err(|cause| cause.to_string()))
    }
}

async fn desk_with(editor: &Buffers) -> (Desk, Updates) {
    let desk = Desk::new().await;
    let updates = desk.session.subscribe_as(editor.clone()).await.unwrap();
    (desk, updates)
}

#[tokio::test]
async fn unsaved_text_is_read_edited_and_restored() {
    for only_reads in [false, true] {
        let editor = Buffers { only_reads, ..Buffers::default() };
        let (desk, _updates) = desk_with(&editor).await;
        desk.put("a", "\u{feff}saved\r\n");
        editor.unsaved.lock().insert(desk.path("a"), "saved\ntyped\n".into());
        assert_eq!(desk.read("a").await, "1\tsaved\n2\ttyped");
        desk.edit("a", "typed", "edited").await;
        assert_eq!(desk.bytes("a"), "\u{feff}saved\r\nedited\r\n".as_bytes());
        assert_eq!(editor.asked.lock().contains(&("write", desk.path("a"))), !only_reads);
        desk.revert(0).await;
        assert_eq!(desk.bytes("a"), "\u{feff}saved\r\ntyped\r\n".as_bytes());
    }
}

#[tokio::test]
async fn a_revert_undoes_what_the_editor_created_and_formatted() {
    let (desk, _updates) =
        desk_with(&Buffers { appends_on_save: "\n", ..Buffers::default() }).await;
    let before = desk.snapshot();
    desk.write("new/a", "one").await;
    desk.edit("new/a", "one", "two").await;
    assert_eq!(desk.bytes("new/a"), b"two\n\n");
    desk.revert(0).await;
    assert_eq!(desk.snapshot(), before);
}

#[tokio::test]
async fn the_editor_is_asked_only_about_utf8_text_that_is_in_bounds() {
    let editor = Buffers::default();
    let (desk, _updates) = desk_with(&editor).await;
    desk.put("picture", "GIF89a");
    desk.put("wide", b"\xff\xfea\0");
    desk.put("latin", b"\xe9 a");
    for path in ["picture", "wide", "latin"] {
        desk.read(path).await;
    }
    desk.edit("wide", "a", "b").await;
    desk.edit("latin", "a", "b").await;
    desk.refuses("read", json!({ "path": "../a" }), "does not lead").await;
    desk.refuses("write", json!({ "path": "../a", "content": "" }), "does not lead").await;
    assert_eq!(*editor.asked.lock(), []);
}

#[tokio::test]
async fn the_editors_refusal_stands() {
    let (desk, _updates) = desk_with(&Buffers::default()).await;
    desk.put("denied", "text");
    desk.refuses("read", json!({ "path": "denied" }), "not allowed").await;
    for path in ["denied", "new/denied"] {
        desk.refuses("write", json!({ "path": path, "content": "" }), "not allowed").await;
    }
}

#[tokio::test]
async fn what_is_typed_while_a_change_is_stored_is_not_overwritten() {
    let (desk, faults) = with_faults().await;
    let editor = Buffers::default();
    let _updates = desk.session.subscribe_as(editor.clone()).await.unwrap();
    desk.put("a", "saved");
    let storing = faults.hold(Op::Append.with("own_folders"));
    let typing = async {
        storing.reached().await;
        editor.unsaved.lock().insert(desk.path("a"), "typed".into());
        storing.release();
    };
    let write = desk.refuses("write", json!({ "path": "a", "content": "" }), "Someone else");
    tokio::join!(write, typing);
}
