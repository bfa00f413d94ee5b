//! `glob` and `grep`.

use serde_json::json;

use super::{Desk, saved_forms};

const NO_FILES: &str = "[No files match. To search an ignored folder, give it as the path.]";

#[tokio::test]
async fn a_pattern_chooses_files_in_the_order_of_their_paths() {
    let desk = Desk::new().await;
    for path in ["src/z.rs", "src/deep/b.rs", "src/a.md", "top.rs", ".ci/run", ".git/x.rs"] {
        desk.put(path, "");
    }
    for (pattern, path, expected) in [
        ("*.rs", None, "src/deep/b.rs\nsrc/z.rs\ntop.rs"),
        ("./*.rs", None, "top.rs"),
        ("*/*.rs", None, "src/z.rs"),
        ("src/**/*.{rs,md}", None, "src/a.md\nsrc/deep/b.rs\nsrc/z.rs"),
        ("src/deep/", None, "src/deep/b.rs"),
        ("run", None, ".ci/run"),
        ("!*.rs", None, ".ci/run\nsrc/a.md"),
        ("deep/*", Some("src"), "src/deep/b.rs"),
        (desk.path("src/*.md").to_str().unwrap(), None, "src/a.md"),
        ("*.py", None, NO_FILES),
    ] {
        let found = desk.ok("glob", json!({ "pattern": pattern, "path": path })).await;
        assert_eq!(found, expected, "{pattern}");
    }
}

#[tokio::test]
async fn ignore_files_apply_as_in_git() {
    let mut desk = Desk::new().await;
    desk.put(".gitignore", "\u{feff}target/\r\n*.log\r\n/top.x\r\n");
    desk.put(".git/info/exclude", "mine.x");
    desk.put("sub/.ignore", "!kept.log");
    desk.put("vendor/.git", "gitdir: elsewhere");
    desk.fifo("sub/.gitignore");
    let kept = ["sub/kept.log", "sub/top.x", "vendor/a.log"];
    for path in kept.into_iter().chain(["top.x", "mine.x", "sub/a.log", "target/a.x"]) {
        desk.put(path, "found");
    }
    let all = json!({ "pattern": "*.{x,log}" });
    assert_eq!(desk.ok("glob", all.clone()).await, kept.join("\n"));
    let grep = json!({ "pattern": "found", "files_only": true });
    assert_eq!(desk.ok("grep", grep).await, kept.join("\n"));
    assert_eq!(desk.ok("glob", json!({ "pattern": "*", "path": "target" })).await, "target/a.x");
    desk.move_to("sub").await;
    assert_eq!(desk.ok("glob", all).await, "kept.log\ntop.x");
}

#[tokio::test]
async fn grep_gives_the_lines_that_its_options_choose() {
    let desk = Desk::new().await;
    desk.put("a.rs", "hit\n2\n3\n4\nhit\n6\nHit\nhit\n");
    desk.put("b/.c", "1\nhit");
    desk.put("binary", "hit\0\0\0");
    desk.put(".git/config", "hit");
    desk.fifo("pipe");
    let around = "a.rs:1:hit\na.rs-2-2\n--\na.rs-4-4\na.rs:5:hit\na.rs-6-6\na.rs-7-Hit\na.rs:8:hit";
    for (arguments, expected) in [
        (json!({ "pattern": "h.t" }), "a.rs:1:hit\na.rs:5:hit\na.rs:8:hit\nb/.c:2:hit"),
        (json!({ "pattern": "hit", "path": "b/.c" }), "b/.c:2:hit"),
        (json!({ "pattern": "HIT", "ignore_case": true, "glob": "b/*" }), "b/.c:2:hit"),
        (json!({ "pattern": "hit", "files_only": true }), "a.rs\nb/.c"),
        (json!({ "pattern": "hit", "context": 1 }), &format!("{around}\n--\nb/.c-1-1\nb/.c:2:hit")),
    ] {
        assert_eq!(desk.ok("grep", arguments).await, expected);
    }
    assert!(desk.ok("grep", json!({ "pattern": "miss" })).await.starts_with("[No matches in"));
}

#[tokio::test]
async fn grep_finds_text_however_it_was_saved() {
    let desk = Desk::new().await;
    for bytes in saved_forms("café\nother\ncafé\n") {
        desk.put("a", &bytes);
        let found = desk.ok("grep", json!({ "pattern": "^café$" })).await;
        assert_eq!(found, "a:1:café\na:3:café", "{bytes:?}");
    }
}

#[tokio::test]
async fn grep_shows_the_part_of_a_long_line_that_matches() {
    let desk = Desk::new().await;
    desk.put("a", format!("{0}hit{0}", "é".repeat(50_000)));
    let expected = format!("a:1:[…]{}hit{}[…]", "é".repeat(50), "é".repeat(148));
    assert_eq!(desk.ok("grep", json!({ "pattern": "hit" })).await, expected);
}

#[tokio::test]
async fn a_search_that_finds_too_much_marks_the_cut() {
    let desk = Desk::with_result_bytes(1024).await;
    for number in 100..400 {
        desk.put(&format!("f{number}"), "hit");
    }
    for (tool, pattern, first, last) in [
        ("glob", "*", "f100\n", "f239\n[More files match. Narrow the pattern or the path.]"),
        ("grep", "hit", "f100:1:hit\n", "Narrow the pattern, the path or the glob.]"),
    ] {
        let found = desk.ok(tool, json!({ "pattern": pattern })).await;
        assert!(
            found.len() <= 1024 && found.starts_with(first) && found.ends_with(last),
            "{found}"
        );
    }
}

#[tokio::test]
async fn a_search_says_what_it_left_out() {
    let desk = Desk::new().await;
    desk.put(&format!("{}a", "d/".repeat(70)), "hit");
    desk.put("two\nlines", "");
    let found = desk.ok("glob", json!({ "pattern": "*" })).await;
    assert_eq!(found, "\"two\\nlines\"\n[Folders skipped as unreadable or too deep: 1.]");
}

#[tokio::test]
async fn a_search_that_cannot_be_made_says_why() {
    let desk = Desk::new().await;
    desk.fifo("pipe");
    for (tool, arguments, words) in [
        ("glob", json!({ "pattern": "{a" }), "is not a glob"),
        ("grep", json!({ "pattern": "f(" }), "unclosed group"),
        ("grep", json!({ "pattern": "a", "path": "gone" }), "gone does not exist"),
        ("grep", json!({ "pattern": "a", "path": "pipe" }), "not a regular file"),
        ("grep", json!({ "pattern": "a", "path": ".git" }), "never searched"),
        ("grep", json!({ "pattern": "a", "include": "*.rs" }), "unknown field `include`"),
    ] {
        desk.refuses(tool, arguments, words).await;
    }
}
