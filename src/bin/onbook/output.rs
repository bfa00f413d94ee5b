//! What the program prints, for people or as JSON.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anstyle::Style;
use indicatif::{ProgressBar, ProgressStyle};
use onbook::{ErrorCode, Usage, internal::ErrorFields};
use serde::Serialize;
use serde_json::json;

use crate::error::{CliError, CliResult};

/// Writes results to standard output, and notes, progress and errors to standard error.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
    pub to_terminal: bool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json, to_terminal: io::stdout().is_terminal() }
    }

    /// Prints a command's result: `value` with `--json`, and otherwise the lines from
    /// `human_lines`.
    pub fn result<L: IntoIterator<Item = String>>(
        self,
        value: &impl Serialize,
        human_lines: impl FnOnce() -> L,
    ) -> CliResult {
        if self.json {
            return self.raw(&(serde_json::to_string(value).map_err(io::Error::other)? + "\n"));
        }
        self.text(&human_lines().into_iter().map(|line| line + "\n").collect::<String>())
    }

    /// Prints text and flushes it. On a terminal, control characters are replaced first.
    pub fn text(self, text: &str) -> CliResult {
        self.raw(&if self.to_terminal { sanitize(text) } else { text.into() })
    }

    /// Prints a line, in colour if that goes to a terminal and `NO_COLOR` is not set.
    pub fn styled_line(self, style: Style, line: &str) -> CliResult {
        if !self.to_terminal || anstyle_query::no_color() {
            return self.text(&format!("{line}\n"));
        }
        self.raw(&format!("{style}{}{style:#}\n", sanitize(line)))
    }

    /// Prints text unchanged, and flushes it.
    pub fn raw(self, text: &str) -> CliResult {
        let mut stdout = io::stdout().lock();
        stdout.write_all(text.as_bytes())?;
        Ok(stdout.flush()?)
    }

    /// Prints a line on standard error, where it stays out of the result.
    pub fn note(self, note: impl Display) {
        let _ = writeln!(io::stderr(), "{}", sanitize(&note.to_string()));
    }

    /// A progress spinner on standard error. It is hidden with `--json`, or if that is not a
    /// terminal.
    pub fn spinner(self, template: &str) -> ProgressBar {
        let bar = if self.json { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        let style = ProgressStyle::with_template(template);
        bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
    }

    /// Prints an error on standard error.
    pub fn error(self, error: &CliError) {
        if !self.json {
            return self.note(format_args!("error: {error}"));
        }
        let mut fields = json!(match error {
            CliError::Usage(_) => ErrorFields::new(ErrorCode::InvalidInput),
            CliError::Failed(error) => ErrorFields::of(error),
            CliError::Cancelled => ErrorFields::new(ErrorCode::Cancelled),
            CliError::Io(_) => ErrorFields::new(ErrorCode::FileUnavailable),
        });
        fields["message"] = error.to_string().into();
        self.note(json!({ "error": fields }));
    }
}

/// Token counts on one line, such as `9 in (4 cached), 2 out`.
pub fn token_counts(usage: Usage) -> String {
    let Usage { input, cached, cache_write, output, reasoning, estimated, .. } = usage;
    let written = match cache_write {
        0 => String::new(),
        _ => format!(", {cache_write} written to the cache"),
    };
    let reasoned = match reasoning {
        0 => String::new(),
        _ => format!(" ({reasoning} reasoning)"),
    };
    let estimate = if estimated { ", estimated" } else { "" };
    format!("{input} in ({cached} cached{written}), {output} out{reasoned}{estimate}")
}

/// The start of a text that may be too long for a table, with an ellipsis if it is cut.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Lays rows out in columns.
pub fn table<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> Vec<String> {
    let rows: Vec<_> = std::iter::once(heading.map(str::to_owned)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            cell.replace(['\n', '\t'], " ") + &" ".repeat(width + 2 - cell.chars().count())
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Replaces control characters, so that untrusted text cannot send escape sequences to a terminal.
fn sanitize(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.replace('\r', "").replace(is_unsafe, "\u{fffd}").into()
}
