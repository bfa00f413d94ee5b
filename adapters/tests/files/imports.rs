//! Gemini CLI's context files.

use super::*;

#[tokio::test]
async fn imports_are_expanded_and_a_bad_one_is_reported() {
    let half = "x".repeat(20_000);
    let many = "@./wide.md ".repeat(2000);
    let wide = "@./empty.md ".repeat(2000);
    let files = [
        ("a.md", "A @./sub/b.md\n"),
        ("sub/b.md", "B @c.md"),
        ("sub/c.md", "C"),
        ("loop.md", "L @./GEMINI.md"),
        ("half.md", &half),
        ("wide.md", &wide),
        ("empty.md", ""),
        ("../secret.md", "Secret"),
    ];
    let words = "me@a.md, @someone `see @a.md`\n```\n@a.md\n```";
    let cases = [
        ("@./a.md\n@sub/c.md end", Some("A B C\nC end"), None),
        (words, Some(words), None),
        ("@./loop.md", Some("L @./GEMINI.md"), Some("import-cycle loop.md")),
        ("@./no.md", Some("@./no.md"), Some("file-missing GEMINI.md")),
        ("@../secret.md", Some("@../secret.md"), Some("file-outside GEMINI.md")),
        ("@1/a.md @./1.md", Some("@1/a.md @./6.md"), Some("limit-exceeded 5.md")),
        ("@half.md @half.md", None, Some("instructions-too-large gemini-extension.json")),
        (&many, None, Some("instructions-too-large gemini-extension.json")),
    ];
    let fixture = Fixture::in_format(GEMINI, "", &files);
    for n in 1..=6 {
        fixture.write(&format!("p/{n}.md"), format!("@./{}.md", n + 1));
    }
    for (text, instructions, finding) in cases {
        fixture.write("p/GEMINI.md", text);
        let library = fixture.plugin().await.library;
        let expected = Vec::from_iter(finding.map(|it| format!("warning {it}")));
        assert_eq!(
            (library.instructions.as_deref(), diagnostics(&library)),
            (instructions, expected)
        );
    }
}

#[tokio::test]
async fn the_import_limit_is_the_same_in_every_encoding() {
    let padded = format!("A{}", "\n".repeat(25_000));
    let fixture = Fixture::in_format(GEMINI, "", &[]);
    let from_windows = format!("\u{feff}{}", padded.replace('\n', "\r\n"));
    for bytes in [padded.into(), utf16(&from_windows, u16::to_le_bytes)] {
        fixture.write("p/a.md", bytes);
        for (times, instructions) in [(6, Some("A A A A A A")), (7, None)] {
            fixture.write("p/GEMINI.md", "@a.md ".repeat(times));
            assert_eq!(fixture.plugin().await.library.instructions.as_deref(), instructions);
        }
    }
}

#[tokio::test]
async fn the_manifest_may_name_other_context_files() {
    let files = [("GEMINI.md", "Usual"), ("a.md", "A"), ("docs/b.md", "B")];
    let fixture =
        Fixture::in_format(GEMINI, r#""contextFileName": ["docs${/}b.md", "a.md"]"#, &files);
    assert_eq!(fixture.plugin().await.library.instructions.as_deref(), Some("B\n\nA"));
}
