//! `write` and `edit`.

use std::{fs, os::unix::fs::MetadataExt};

use onbook::{Approval, Diff, Event, Preview, Sqlite, ToolKind};
use serde_json::json;

use super::{Desk, saved_forms};
use crate::support::{
    faults::{Faults, Op},
    mock::Reply,
    world::World,
};

#[tokio::test]
async fn a_change_keeps_the_way_that_the_file_was_saved() {
    let desk = Desk::new().await;
    let forms = saved_forms("one\ntwo é\nthree\n").into_iter();
    let forms = forms.zip(saved_forms("one\n2\n2½ 🦀\n3\n")).zip(saved_forms("all\nnew"));
    for ((original, edited), written) in forms {
        desk.put("a", original);
        desk.edit("a", "two é\nthree", "2\n2½ 🦀\r\n3").await;
        assert_eq!(desk.bytes("a"), edited);
        desk.write("a", "all\nnew").await;
        assert_eq!(desk.bytes("a"), written);
    }
}

#[tokio::test]
async fn an_edit_touches_no_other_byte() {
    let desk = Desk::new().await;
    let cases: [(&[u8], _, _, &[u8]); 7] = [
        (b"a\r\nb\nc\r\nd", "b", "b\nB", b"a\r\nb\nB\nc\r\nd"),
        (b"a\r\nb\nc\r\nd", "c", "c\nC", b"a\r\nb\nc\r\nC\r\nd"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nb\nC\nd\n", b"a\r\nb\nC\r\nd\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"1%\r2%\r\r\nend\n", "end", "done", b"1%\r2%\r\r\ndone\n"),
        (b"caf\xe9\r\nold\xff", "old", "new", b"caf\xe9\r\nnew\xff"),
        (b"\xc3\xa9 \xff old", "old", "é", b"\xc3\xa9 \xff \xc3\xa9"),
    ];
    for (before, old, new, after) in cases {
        desk.put("a", before);
        desk.edit("a", old, new).await;
        assert_eq!(desk.bytes("a").escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[tokio::test]
async fn writing_keeps_mixed_line_ends_around_what_differs() {
    let desk = Desk::new().await;
    desk.put("a", "a\nb\r\nc\r\nd\n");
    assert_eq!(desk.write("a", "a\nB\nB\nc\nd\n").await, "Replaced a.");
    assert_eq!(desk.bytes("a"), b"a\nB\r\nB\r\nc\r\nd\n");
    assert_eq!(desk.write("a", "a\nB\nB\nc\nd\n").await, "a already has this content.");
}

#[tokio::test]
async fn a_new_file_gets_its_folders_and_exactly_the_bytes_given() {
    let desk = Desk::new().await;
    for (path, content) in [("new/deep/run.bat", "a\r\nb\n"), ("new/empty", "")] {
        assert_eq!(desk.write(path, content).await, format!("Created {path}."));
        assert_eq!(desk.bytes(path), content.as_bytes());
    }
}

#[tokio::test]
async fn a_file_is_replaced_whole_through_its_link_and_keeps_its_permissions() {
    let desk = Desk::new().await;
    desk.put("bin/run", "old");
    desk.chmod("bin/run", 0o750);
    desk.link("link", "bin/run");
    let reader = fs::File::open(desk.path("bin/run")).unwrap();
    let mut expected = desk.snapshot();
    desk.edit("link", "old", "new").await;
    for run in expected.iter_mut().filter_map(|file| file.2.as_mut()) {
        *run = b"new".into();
    }
    assert_eq!(desk.snapshot(), expected);
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
}

#[tokio::test]
async fn replace_all_changes_every_match() {
    let desk = Desk::new().await;
    desk.put("a", "x x\r\ny\nx\n");
    let edit = json!({ "path": "a", "old": "x", "new": "x\nx", "replace_all": true });
    assert_eq!(desk.ok("edit", edit).await, "Edited a in 3 places, at lines 1, 1, 3.");
    assert_eq!(desk.bytes("a"), b"x\r\nx x\r\nx\r\ny\nx\nx\n");
}

#[tokio::test]
async fn an_edit_that_cannot_be_made_says_why() {
    let desk = Desk::new().await;
    desk.put("a", "aaa\nif x {\n\trun(); \n}\nif y {\nx\u{a0}= 1");
    desk.put("latin", b"caf\xe9 x");
    desk.put("binary", b"x\0\0\0\x01");
    desk.put("broken", b"\xff\xfex\0\0\xd8");
    let near = "line 2 differs from it only in whitespace. Copy it exactly:\nif x {\n\trun(); \n}";
    for (path, old, new, words) in [
        ("a", "if", "when", "2 times, at lines 2, 5"),
        ("a", "aa", "b", "2 times, at lines 1, 1"),
        ("a", "if x {\n    run();\n}", "", near),
        ("a", "x = 1", "", "only in whitespace. Copy it exactly:\nx\u{a0}= 1"),
        ("a", "walk", "run", "`old` is not in a. Read the file again"),
        ("a", "  ", "run", "`old` is not in a. Read the file again"),
        ("a", "", "b", "`old` is empty"),
        ("a", "aaa", "aaa", "are the same"),
        ("gone/a", "a", "b", "does not exist"),
        ("binary", "x", "y", "is not UTF-8 or UTF-16 text"),
        ("broken", "x", "y", "is not UTF-8 or UTF-16 text"),
        ("latin", "caf\u{fffd}", "tea", "Edit the text around it"),
        ("latin", "x", "é", "Add only ASCII"),
    ] {
        desk.refuses("edit", json!({ "path": path, "old": old, "new": new }), words).await;
    }
}

#[tokio::test]
async fn a_write_that_cannot_be_made_leaves_nothing_behind() {
    let desk = Desk::new().await;
    desk.put("d/locked", "x");
    desk.chmod("d/locked", 0o444);
    desk.put("latin", b"caf\xe9");
    desk.fifo("pipe");
    for (path, words) in [
        ("d/locked", "it is read-only"),
        ("d/locked/a", "is not a folder"),
        ("d", "is a folder"),
        ("", "is a folder"),
        ("new/", "names a folder"),
        ("pipe", "not a regular file"),
        ("latin", "would lose them"),
        (&format!("new/deep/{}", "n".repeat(300)), "Cannot change"),
    ] {
        desk.refuses("write", json!({ "path": path, "content": "\u{fffd}" }), words).await;
    }
}

#[tokio::test]
async fn a_file_that_is_or_would_be_too_large_is_refused() {
    let desk = Desk::new().await;
    fs::File::create(desk.path("large")).unwrap().set_len((16 << 20) + 1).unwrap();
    desk.refuses("write", json!({ "path": "large", "content": "" }), "over 16 MiB").await;
    desk.put("a", "x".repeat(5000));
    let edit = json!({ "path": "a", "old": "x", "new": "y".repeat(5000), "replace_all": true });
    desk.refuses("edit", edit, "over 16 MiB").await;
}

#[tokio::test]
async fn a_change_is_shown_before_it_is_allowed_and_made_on_the_file_as_it_is_then() {
    let desk = Desk::new().await;
    let diff = |old: &str, new: &str| Diff::new(desk.path("a"), Some(old.into()), new.into());
    desk.put("a", "let x = 1;\n");
    desk.world.mock.script([Reply::call("edit", json!({ "path": "a", "old": "1", "new": "2" }))]);
    let mut turn = desk.session.prompt("Edit").await.unwrap();
    let mut preview = None;
    let mut made = None;
    while let Some(event) = turn.next().await {
        match event {
            Event::Permission(permission) => {
                preview = Some(permission.call().preview.clone());
                desk.put("a", "// Mine.\nlet y = 1;\n");
                permission.answer(Approval::AllowOnce);
            }
            Event::ToolEnded(end) => made = end.diff,
            _ => {}
        }
    }
    let expected = Preview::new(ToolKind::Edit, "Edit a").at(desk.path("a")).diff(diff("1", "2"));
    assert_eq!((preview, made), (Some(expected), Some(diff("let y = 1;\n", "let y = 2;\n"))));
    let written = desk.run("write", json!({ "path": "a", "content": "new" })).await;
    assert_eq!(written.diff, Some(diff("// Mine.\nlet y = 2;\n", "new")));
}

#[tokio::test]
async fn writing_the_same_text_leaves_the_file_itself_in_place() {
    let desk = Desk::new().await;
    desk.put("a", "same\n");
    let inode = || fs::metadata(desk.path("a")).unwrap().ino();
    let before = inode();
    desk.write("a", "same\n").await;
    assert_eq!(inode(), before);
}

pub(super) async fn with_faults() -> (Desk, Faults) {
    let mut world = World::start().await;
    let faults = Faults::default();
    let database = world.database();
    let plan = faults.clone();
    world.restart_with(move |it| it.store(plan.wrap(Sqlite::open(&database).unwrap()))).await;
    (Desk::of(world).await, faults)
}

#[tokio::test]
async fn a_change_is_stored_first_and_gives_way_to_one_made_meanwhile() {
    let (desk, faults) = with_faults().await;
    desk.put("old", "as it was");
    for (path, before) in [("old", Some("as it was")), ("new/a", None)] {
        let storing = faults.hold(Op::Append.with("own_folders"));
        let meddle = async {
            storing.reached().await;
            assert_eq!(fs::read_to_string(desk.path(path)).ok().as_deref(), before);
            desk.put(path, "theirs");
            storing.release();
            desk.snapshot()
        };
        let write = desk.run("write", json!({ "path": path, "content": "ours" }));
        let (end, expected) = tokio::join!(write, meddle);
        assert!(end.is_error && end.text.starts_with("Someone else changed"), "{end:?}");
        assert_eq!(desk.snapshot(), expected);
    }
}

#[tokio::test]
async fn a_folder_that_becomes_a_link_after_the_check_is_not_followed() {
    let (desk, faults) = with_faults().await;
    desk.put("d/a", "same");
    desk.put("../outside/a", "same");
    let storing = faults.hold(Op::Append.with("own_folders"));
    let swap = async {
        storing.reached().await;
        fs::remove_dir_all(desk.path("d")).unwrap();
        desk.link("d", "../outside");
        storing.release();
    };
    let (end, ()) = tokio::join!(desk.run("write", json!({ "path": "d/a", "content": "x" })), swap);
    assert_eq!((end.is_error, desk.bytes("../outside/a")), (true, b"same".into()));
}
