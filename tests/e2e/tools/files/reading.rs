//! `read`.

use serde_json::json;

use super::{Fixture, encodings};

#[tokio::test]
async fn read_handles_every_encoding_and_line_ending() {
    let fixture = Fixture::new().await;
    for bytes in encodings("one é\n\nthree 🦀\n") {
        fixture.put("a", &bytes);
        assert_eq!(fixture.read("a").await, "1\tone é\n2\t\n3\tthree 🦀", "{bytes:?}");
    }
}

#[tokio::test]
async fn a_partial_read_gives_the_next_offset() {
    let fixture = Fixture::new().await;
    fixture.put("a", "a\nb\nc\nd");
    let range = |offset, limit| json!({ "path": "a", "offset": offset, "limit": limit });
    let more = "2\tb\n3\tc\n[There is more. Read on with offset 4.]";
    assert_eq!(fixture.ok("read", range(2, 2)).await, more);
    assert_eq!(fixture.ok("read", range(3, 2)).await, "3\tc\n4\td");
    assert_eq!(fixture.ok("read", range(0, usize::MAX)).await, "1\ta\n2\tb\n3\tc\n4\td");
    fixture.assert_fails("read", range(5, 1), "a ends at line 4").await;
}

#[tokio::test]
async fn following_the_offsets_gives_every_line_once_and_none_is_cut() {
    let fixture = Fixture::with_result_bytes(2048).await;
    let lines: Vec<_> = (1..=500).map(|number| format!("{number}\tline {number}")).collect();
    fixture.put("a", (1..=500).map(|number| format!("line {number}\r\n")).collect::<String>());
    let mut seen = Vec::new();
    let mut offset = Some(1);
    while let Some(from) = offset {
        let page = fixture.ok("read", json!({ "path": "a", "offset": from })).await;
        assert!(page.len() <= 2048);
        let parts = page.split_once("\n[There is more. Read on with offset ");
        seen.extend(parts.map_or(&*page, |parts| parts.0).lines().map(str::to_owned));
        offset = parts.map(|parts| parts.1.trim_end_matches(".]").parse().unwrap());
    }
    assert_eq!(seen, lines);
}

#[tokio::test]
async fn a_long_line_is_cut_between_characters() {
    let fixture = Fixture::new().await;
    fixture.put("a", format!("x{}\r\nnext", "é".repeat(100_000)));
    let note = "[Long lines are cut. `grep` shows the text around a match in them.]";
    let expected = format!("1\tx{}[… 198002 more bytes]\n2\tnext\n{note}", "é".repeat(999));
    assert_eq!(fixture.read("a").await, expected);
}

#[tokio::test]
async fn empty_binary_and_special_files_are_explained() {
    let fixture = Fixture::new().await;
    fixture.put("d/empty", "");
    fixture.put("d/latin", b"caf\xe9\n");
    fixture.put("d/sub/program", b"\x7fELF\0\0\0\0\x01\x02");
    fixture.fifo("pipe");
    assert_eq!(fixture.read("d/empty").await, "[The file is empty.]");
    assert!(fixture.read("d/latin").await.starts_with("1\tcaf\u{fffd}\n[Bytes that are not UTF-8"));
    assert_eq!(fixture.read("d").await, "d is a folder. Entries: 3\nempty\nlatin\nsub/");
    for (path, words) in [
        ("d/sub/program", "neither UTF-8 or UTF-16 text nor"),
        ("pipe", "not a regular file"),
        ("gone/a", "gone/a does not exist"),
        ("d/empty/a", "is not a folder"),
        ("a\0b", "NUL"),
    ] {
        fixture.assert_fails("read", json!({ "path": path }), words).await;
    }
}

#[tokio::test]
async fn an_image_is_detected_by_its_bytes_and_sent_to_the_model() {
    let fixture = Fixture::new().await;
    for (bytes, url) in [
        (&b"\x89PNG\r\n\x1a\n\0"[..], "data:image/png;base64,iVBORw0KGgoA\""),
        (b"\xff\xd8\xff", "data:image/jpeg;base64,/9j/\""),
        (b"GIF89a", "data:image/gif;base64,R0lGODlh\""),
        (b"RIFF\0\0\0\0WEBP", "data:image/webp;base64,UklGRgAAAABXRUJQ\""),
    ] {
        fixture.put("picture.txt", bytes);
        fixture.read("picture.txt").await;
        assert!(fixture.env.mock.last().text().contains(url), "{url}");
    }
    fixture.put("heavy", [&b"GIF89a"[..], &vec![0; 3_500_000]].concat());
    fixture.put("tall", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x04\0\0\0\x20\0");
    for path in ["heavy", "tall"] {
        fixture.assert_fails("read", json!({ "path": path }), "Read a smaller copy").await;
    }
}
