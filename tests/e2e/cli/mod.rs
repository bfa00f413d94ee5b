//! The command line, through the built program.

mod bench;
mod calls;
mod completions;
mod config;
mod keys;
#[cfg(target_os = "linux")]
mod limits;
mod models;
mod options;
mod output_schema;
mod plugins;
mod run;
mod sessions;
#[cfg(unix)]
mod terminal;
mod turns;

/// Encodes `text` with CRLF line endings, as UTF-8 with and without a BOM and as UTF-16.
fn encodings(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.replace('\n', "\r\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}
