use onbook_adapters::decode_text;

use super::*;

fn encodings(text: &str) -> Vec<Vec<u8>> {
    let mut forms = Vec::new();
    for ending in ["\n", "\r\n", "\r"] {
        let text = text.replace('\n', ending);
        let with_bom = format!("\u{feff}{text}");
        forms.extend([utf16(&with_bom, u16::to_le_bytes), utf16(&with_bom, u16::to_be_bytes)]);
        forms.extend([text.into_bytes(), with_bom.into_bytes()]);
    }
    forms
}

#[test]
fn every_encoding_and_line_ending_gives_the_same_text() {
    for text in ["", "one\n\ntwo\n", "Grüße, 一世界 🦀 \u{fffd}\n"] {
        for bytes in encodings(text) {
            assert_eq!(decode_text(&bytes).as_deref(), Ok(text), "{bytes:?}");
        }
    }
}

#[test]
fn invalid_text_is_refused_with_its_line() {
    let cases: [(&[u8], _, _); 7] = [
        (b"o\0n\0e\0", "UTF-8", 1),
        (b"\0o\0n\0e", "UTF-8", 1),
        (b"one\r\ncaf\xe9", "UTF-8", 2),
        (b"a stray\0zero", "UTF-8", 1),
        (b"\xff\xfea\0\n\0b", "UTF-16LE", 2),
        (b"\xfe\xff\xd8\0\0a", "UTF-16BE", 1),
        (b"\xff\xfe\0\0a\0\0\0", "UTF-16LE", 1),
    ];
    for (bytes, encoding, line) in cases {
        let advice = format!("is not {encoding} text (see line {line}); save it as UTF-8");
        assert_eq!(decode_text(bytes), Err(advice));
    }
}

#[tokio::test]
async fn encoding_and_line_endings_do_not_affect_a_plugins_library() {
    let files = [
        (MANIFEST, "{\n\"name\": \"p\",\n\"systemPromptPath\": \"./always.md\"\n}\n"),
        ("p/always.md", "One.\nTwo.\n"),
        ("p/SKILL.md", &definition("s")),
        ("p/agents/a.md", &definition("a")),
    ];
    let fixture = Fixture::new(&files);
    let clean = fixture.plugin().await.library;
    assert_eq!((clean.skills.len(), clean.profiles.len()), (1, 1));
    for (path, text) in files {
        for bytes in encodings(text) {
            fixture.write(path, &bytes);
            assert_eq!(fixture.plugin().await.library, clean, "{path}: {bytes:?}");
        }
    }
}
