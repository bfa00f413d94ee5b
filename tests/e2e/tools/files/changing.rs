//! `write` and `edit`.

use std::{fs, os::unix::fs::MetadataExt};

use onbook::{Approval, Diff, Event, Preview, Sqlite, ToolKind};
use serde_json::json;

use super::{Fixture, encodings};
use crate::support::{
    env::TestEnv,
    faults::{Faults, Op},
    mock::Reply,
};

#[tokio::test]
async fn a_change_preserves_encoding_and_line_endings() {
    let fixture = Fixture::new().await;
    let forms = encodings("one\ntwo é\nthree\n").into_iter();
    let forms = forms.zip(encodings("one\n2\n2½ 🦀\n3\n")).zip(encodings("all\nnew"));
    for ((original, edited), written) in forms {
        fixture.put("a", original);
        fixture.edit("a", "two é\nthree", "2\n2½ 🦀\r\n3").await;
        assert_eq!(fixture.bytes("a"), edited);
        fixture.write("a", "all\nnew").await;
        assert_eq!(fixture.bytes("a"), written);
    }
}

#[tokio::test]
async fn an_edit_touches_no_other_byte() {
    let fixture = Fixture::new().await;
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
        fixture.put("a", before);
        fixture.edit("a", old, new).await;
        assert_eq!(fixture.bytes("a").escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[tokio::test]
async fn a_write_preserves_mixed_line_endings_in_unchanged_lines() {
    let fixture = Fixture::new().await;
    fixture.put("a", "a\nb\r\nc\r\nd\n");
    assert_eq!(fixture.write("a", "a\nB\nB\nc\nd\n").await, "Replaced a.");
    assert_eq!(fixture.bytes("a"), b"a\nB\r\nB\r\nc\r\nd\n");
    assert_eq!(fixture.write("a", "a\nB\nB\nc\nd\n").await, "a already has this content.");
}

#[tokio::test]
async fn a_new_file_gets_its_folders_and_exactly_the_bytes_given() {
    let fixture = Fixture::new().await;
    for (path, content) in [("new/deep/run.bat", "a\r\nb\n"), ("new/empty", "")] {
        assert_eq!(fixture.write(path, content).await, format!("Created {path}."));
        assert_eq!(fixture.bytes(path), content.as_bytes());
    }
}

#[tokio::test]
async fn a_file_is_replaced_atomically_through_a_symlink_and_keeps_its_permissions() {
    let fixture = Fixture::new().await;
    fixture.put("bin/run", "old");
    fixture.chmod("bin/run", 0o750);
    fixture.link("link", "bin/run");
    let reader = fs::File::open(fixture.path("bin/run")).unwrap();
    let mut expected = fixture.snapshot();
    fixture.edit("link", "old", "new").await;
    for run in expected.iter_mut().filter_map(|file| file.2.as_mut()) {
        *run = b"new".into();
    }
    assert_eq!(fixture.snapshot(), expected);
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
}

#[tokio::test]
async fn replace_all_changes_every_match() {
    let fixture = Fixture::new().await;
    fixture.put("a", "x x\r\ny\nx\n");
    let edit = json!({ "path": "a", "old": "x", "new": "x\nx", "replace_all": true });
    assert_eq!(fixture.ok("edit", edit).await, "Edited a in 3 places, at lines 1, 1, 3.");
    assert_eq!(fixture.bytes("a"), b"x\r\nx x\r\nx\r\ny\nx\nx\n");
}

#[tokio::test]
async fn a_failed_edit_explains_the_cause() {
    let fixture = Fixture::new().await;
    fixture.put("a", "aaa\nif x {\n\trun(); \n}\nif y {\nx\u{a0}= 1");
    fixture.put("latin", b"caf\xe9 x");
    fixture.put("binary", b"x\0\0\0\x01");
    fixture.put("broken", b"\xff\xfex\0\0\xd8");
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
        fixture.assert_fails("edit", json!({ "path": path, "old": old, "new": new }), words).await;
    }
}

#[tokio::test]
async fn a_failed_write_changes_nothing() {
    let fixture = Fixture::new().await;
    fixture.put("d/locked", "x");
    fixture.chmod("d/locked", 0o444);
    fixture.put("latin", b"caf\xe9");
    fixture.fifo("pipe");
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
        fixture.assert_fails("write", json!({ "path": path, "content": "\u{fffd}" }), words).await;
    }
}

#[tokio::test]
async fn a_file_that_is_or_would_be_too_large_is_refused() {
    let fixture = Fixture::new().await;
    fs::File::create(fixture.path("large")).unwrap().set_len((16 << 20) + 1).unwrap();
    fixture.assert_fails("write", json!({ "path": "large", "content": "" }), "over 16 MiB").await;
    fixture.put("a", "x".repeat(5000));
    let edit = json!({ "path": "a", "old": "x", "new": "y".repeat(5000), "replace_all": true });
    fixture.assert_fails("edit", edit, "over 16 MiB").await;
}

#[tokio::test]
async fn a_change_is_previewed_and_then_applied_to_the_current_file() {
    let fixture = Fixture::new().await;
    let diff = |old: &str, new: &str| Diff::new(fixture.path("a"), Some(old.into()), new.into());
    fixture.put("a", "let x = 1;\n");
    fixture.env.mock.script([Reply::call("edit", json!({ "path": "a", "old": "1", "new": "2" }))]);
    let mut turn = fixture.session.prompt("Edit").await.unwrap();
    let mut preview = None;
    let mut made = None;
    while let Some(event) = turn.next().await {
        match event {
            Event::Permission(permission) => {
                preview = Some(permission.call().preview.clone());
                fixture.put("a", "// Mine.\nlet y = 1;\n");
                permission.answer(Approval::AllowOnce);
            }
            Event::ToolEnded(end) => made = end.diff,
            _ => {}
        }
    }
    let expected =
        Preview::new(ToolKind::Edit, "Edit a").at(fixture.path("a")).diff(diff("1", "2"));
    assert_eq!((preview, made), (Some(expected), Some(diff("let y = 1;\n", "let y = 2;\n"))));
    let written = fixture.run("write", json!({ "path": "a", "content": "new" })).await;
    assert_eq!(written.diff, Some(diff("// Mine.\nlet y = 2;\n", "new")));
}

#[tokio::test]
async fn writing_identical_text_keeps_the_inode() {
    let fixture = Fixture::new().await;
    fixture.put("a", "same\n");
    let inode = || fs::metadata(fixture.path("a")).unwrap().ino();
    let before = inode();
    fixture.write("a", "same\n").await;
    assert_eq!(inode(), before);
}

pub(super) async fn with_faults() -> (Fixture, Faults) {
    let mut env = TestEnv::start().await;
    let faults = Faults::default();
    let database = env.database();
    let plan = faults.clone();
    env.restart_with(move |it| it.store(plan.wrap(Sqlite::open(&database).unwrap()))).await;
    (Fixture::of(env).await, faults)
}

#[tokio::test]
async fn a_change_is_stored_first_and_fails_if_the_file_changes_meanwhile() {
    let (fixture, faults) = with_faults().await;
    fixture.put("old", "as it was");
    for (path, before) in [("old", Some("as it was")), ("new/a", None)] {
        let storing = faults.hold(Op::Append.with("own_folders"));
        let concurrent_write = async {
            storing.reached().await;
            assert_eq!(fs::read_to_string(fixture.path(path)).ok().as_deref(), before);
            fixture.put(path, "theirs");
            storing.release();
            fixture.snapshot()
        };
        let write = fixture.run("write", json!({ "path": path, "content": "ours" }));
        let (end, expected) = tokio::join!(write, concurrent_write);
        assert!(end.is_error && end.text.starts_with("Someone else changed"), "{end:?}");
        assert_eq!(fixture.snapshot(), expected);
    }
}

#[tokio::test]
async fn a_folder_that_becomes_a_link_after_the_check_is_not_followed() {
    let (fixture, faults) = with_faults().await;
    fixture.put("d/a", "same");
    fixture.put("../outside/a", "same");
    let storing = faults.hold(Op::Append.with("own_folders"));
    let swap = async {
        storing.reached().await;
        fs::remove_dir_all(fixture.path("d")).unwrap();
        fixture.link("d", "../outside");
        storing.release();
    };
    let (end, ()) =
        tokio::join!(fixture.run("write", json!({ "path": "d/a", "content": "x" })), swap);
    assert_eq!((end.is_error, fixture.bytes("../outside/a")), (true, b"same".into()));
}
