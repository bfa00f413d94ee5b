//! `glob` and `grep`.

use serde_json::json;

use super::{Fixture, encodings};

const NO_FILES: &str = "[No files match. To search an ignored folder, give it as the path.]";

#[tokio::test]
async fn glob_returns_matching_files_sorted_by_path() {
    let fixture = Fixture::new().await;
    for path in ["src/z.rs", "src/deep/b.rs", "src/a.md", "top.rs", ".ci/run", ".git/x.rs"] {
        fixture.put(path, "");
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
        (fixture.path("src/*.md").to_str().unwrap(), None, "src/a.md"),
        ("*.py", None, NO_FILES),
    ] {
        let found = fixture.ok("glob", json!({ "pattern": pattern, "path": path })).await;
        assert_eq!(found, expected, "{pattern}");
    }
}

#[tokio::test]
async fn ignore_files_apply_as_in_git() {
    let mut fixture = Fixture::new().await;
    fixture.put(".gitignore", "\u{feff}target/\r\n*.log\r\n/top.x\r\n");
    fixture.put(".git/info/exclude", "mine.x");
    fixture.put("sub/.ignore", "!kept.log");
    fixture.put("vendor/.git", "gitdir: elsewhere");
    fixture.fifo("sub/.gitignore");
    let kept = ["sub/kept.log", "sub/top.x", "vendor/a.log"];
    for path in kept.into_iter().chain(["top.x", "mine.x", "sub/a.log", "target/a.x"]) {
        fixture.put(path, "found");
    }
    let all = json!({ "pattern": "*.{x,log}" });
    assert_eq!(fixture.ok("glob", all.clone()).await, kept.join("\n"));
    let grep = json!({ "pattern": "found", "files_only": true });
    assert_eq!(fixture.ok("grep", grep).await, kept.join("\n"));
    assert_eq!(fixture.ok("glob", json!({ "pattern": "*", "path": "target" })).await, "target/a.x");
    fixture.move_to("sub").await;
    assert_eq!(fixture.ok("glob", all).await, "kept.log\ntop.x");
}

#[tokio::test]
async fn grep_options_select_the_output_lines() {
    let fixture = Fixture::new().await;
    fixture.put("a.rs", "hit\n2\n3\n4\nhit\n6\nHit\nhit\n");
    fixture.put("b/.c", "1\nhit");
    fixture.put("binary", "hit\0\0\0");
    fixture.put(".git/config", "hit");
    fixture.fifo("pipe");
    let around = "a.rs:1:hit\na.rs-2-2\n--\na.rs-4-4\na.rs:5:hit\na.rs-6-6\na.rs-7-Hit\na.rs:8:hit";
    for (arguments, expected) in [
        (json!({ "pattern": "h.t" }), "a.rs:1:hit\na.rs:5:hit\na.rs:8:hit\nb/.c:2:hit"),
        (json!({ "pattern": "hit", "path": "b/.c" }), "b/.c:2:hit"),
        (json!({ "pattern": "HIT", "ignore_case": true, "glob": "b/*" }), "b/.c:2:hit"),
        (json!({ "pattern": "hit", "files_only": true }), "a.rs\nb/.c"),
        (json!({ "pattern": "hit", "context": 1 }), &format!("{around}\n--\nb/.c-1-1\nb/.c:2:hit")),
    ] {
        assert_eq!(fixture.ok("grep", arguments).await, expected);
    }
    assert!(fixture.ok("grep", json!({ "pattern": "miss" })).await.starts_with("[No matches in"));
}

#[tokio::test]
async fn grep_handles_every_encoding_and_line_ending() {
    let fixture = Fixture::new().await;
    for bytes in encodings("café\nother\ncafé\n") {
        fixture.put("a", &bytes);
        let found = fixture.ok("grep", json!({ "pattern": "^café$" })).await;
        assert_eq!(found, "a:1:café\na:3:café", "{bytes:?}");
    }
}

#[tokio::test]
async fn grep_shows_the_part_of_a_long_line_that_matches() {
    let fixture = Fixture::new().await;
    fixture.put("a", format!("{0}hit{0}", "é".repeat(50_000)));
    let expected = format!("a:1:[…]{}hit{}[…]", "é".repeat(50), "é".repeat(148));
    assert_eq!(fixture.ok("grep", json!({ "pattern": "hit" })).await, expected);
}

#[tokio::test]
async fn too_many_search_results_are_truncated_with_a_note() {
    let fixture = Fixture::with_result_bytes(1024).await;
    for number in 100..400 {
        fixture.put(&format!("f{number}"), "hit");
    }
    for (tool, pattern, first, last) in [
        ("glob", "*", "f100\n", "f239\n[More files match. Narrow the pattern or the path.]"),
        ("grep", "hit", "f100:1:hit\n", "Narrow the pattern, the path or the glob.]"),
    ] {
        let found = fixture.ok(tool, json!({ "pattern": pattern })).await;
        assert!(
            found.len() <= 1024 && found.starts_with(first) && found.ends_with(last),
            "{found}"
        );
    }
}

#[tokio::test]
async fn a_search_reports_skipped_folders() {
    let fixture = Fixture::new().await;
    fixture.put(&format!("{}a", "d/".repeat(70)), "hit");
    fixture.put("two\nlines", "");
    let found = fixture.ok("glob", json!({ "pattern": "*" })).await;
    assert_eq!(found, "\"two\\nlines\"\n[Folders skipped as unreadable or too deep: 1.]");
}

#[tokio::test]
async fn a_failed_search_explains_the_cause() {
    let fixture = Fixture::new().await;
    fixture.fifo("pipe");
    for (tool, arguments, words) in [
        ("glob", json!({ "pattern": "{a" }), "is not a glob"),
        ("grep", json!({ "pattern": "f(" }), "unclosed group"),
        ("grep", json!({ "pattern": "a", "path": "gone" }), "gone does not exist"),
        ("grep", json!({ "pattern": "a", "path": "pipe" }), "not a regular file"),
        ("grep", json!({ "pattern": "a", "path": ".git" }), "never searched"),
        ("grep", json!({ "pattern": "a", "include": "*.rs" }), "unknown field `include`"),
    ] {
        fixture.assert_fails(tool, arguments, words).await;
    }
}
