//! Fills in the placeholders of a skill or a command, in one pass, so that what a user or the
//! model gave is never read as a placeholder itself.

use std::{collections::HashMap, sync::LazyLock};

use onbook_protocol::PluginFormat;
use regex::{Captures, Regex};

use super::front_matter::MarkdownFile;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let argument = r"(?<escape>\\*)\$(?:ARGUMENTS\[(?<index>[0-9]+)\]|(?<word>[0-9A-Za-z_]+))";
    Regex::new(&format!(r"\$\{{(?<variable>[0-9A-Za-z_/.]+)\}}|\{{\{{args\}}\}}|{argument}"))
        .expect("the pattern is valid")
});

/// Which placeholders for arguments a text has.
#[derive(Clone, Copy, PartialEq)]
pub enum PlaceholderSyntax {
    /// `$ARGUMENTS`, `$ARGUMENTS[N]`, `$N` and declared names. A backslash escapes each, and a
    /// number without an argument stays.
    Claude,
    /// Like `Claude`, but without `$N`, for a text whose author may not know of that placeholder.
    Conservative,
    /// Like Claude Code's, without escapes. A number without an argument goes, if there are any.
    KimiSkill,
    /// `$ARGUMENTS`.
    KimiCommand,
    /// `{{args}}`.
    GeminiCommand,
}

impl PlaceholderSyntax {
    /// A tenant's or a project's skill has no `format`.
    pub fn of_skill(format: Option<PluginFormat>, document: &MarkdownFile) -> Self {
        match format {
            Some(PluginFormat::Kimi) => Self::KimiSkill,
            Some(PluginFormat::Claude) => Self::Claude,
            _ if document.hint().is_some() => Self::Claude,
            _ => Self::Conservative,
        }
    }
}

/// A Kimi Code skill's instructions, without arguments.
pub fn without_arguments(document: &MarkdownFile) -> String {
    fill(document, PlaceholderSyntax::KimiSkill, "", |_| None, usize::MAX).unwrap_or_default()
}

/// Fills in the placeholders. Arguments that no placeholder takes are added at the end. `None` if
/// the text would grow by more than `max_growth` bytes.
pub fn fill(
    document: &MarkdownFile,
    syntax: PlaceholderSyntax,
    arguments: &str,
    variable: impl Fn(&str) -> Option<String>,
    max_growth: usize,
) -> Option<String> {
    let body = document.body;
    let words = words(arguments);
    let names: HashMap<_, _> = document.argument_names().into_iter().zip(0..).collect();
    let word = |index: usize| words.get(index).map(String::as_str);
    // The outer `None` means that the match is not a placeholder. The inner one means a placeholder
    // that stays as written.
    let argument = |found: &Captures| -> Option<Option<&str>> {
        let numbered = |digits: &str| digits.parse().ok().and_then(word);
        match (syntax, found.name("index"), found.name("word").map(|it| it.as_str())) {
            (PlaceholderSyntax::GeminiCommand, ..) => {
                (&found[0] == "{{args}}").then_some(Some(arguments))
            }
            (_, _, Some("ARGUMENTS")) => Some(Some(arguments)),
            (PlaceholderSyntax::KimiCommand, ..) => None,
            (PlaceholderSyntax::KimiSkill, Some(index), _) => {
                Some(numbered(index.as_str()).or(Some("")))
            }
            (_, Some(index), _) => Some(numbered(index.as_str())),
            (_, _, Some(digits)) if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                match syntax {
                    PlaceholderSyntax::Conservative => None,
                    PlaceholderSyntax::KimiSkill if !words.is_empty() => {
                        Some(numbered(digits).or(Some("")))
                    }
                    _ => Some(numbered(digits)),
                }
            }
            (_, _, name) => names.get(name?).map(|index| word(*index).or(Some(""))),
        }
    };
    let mut text = String::new();
    let mut done = 0;
    let mut is_taken = false;
    for found in PLACEHOLDER.captures_iter(body) {
        let matched = found.get_match();
        let escape = found.name("escape").map_or("", |it| it.as_str());
        text += &body[done..matched.start()];
        done = matched.end();
        match argument(&found) {
            Some(_)
                if escape == "\\"
                    && matches!(
                        syntax,
                        PlaceholderSyntax::Claude | PlaceholderSyntax::Conservative
                    ) =>
            {
                text += &matched.as_str()[1..];
            }
            Some(Some(value)) => {
                text.extend([escape, value]);
                is_taken = true;
            }
            _ => {
                let value = found.name("variable").and_then(|name| variable(name.as_str()));
                text += value.as_deref().unwrap_or(matched.as_str());
            }
        }
        if text.len().saturating_sub(done) > max_growth {
            return None;
        }
    }
    text += &body[done..];
    // Gemini CLI adds the line that was typed, which the message starts with here.
    if !is_taken && !arguments.is_empty() && syntax != PlaceholderSyntax::GeminiCommand {
        text.extend(["\n\nARGUMENTS: ", arguments]);
    }
    Some(text)
}

/// Splits at spaces, except between quotes. An apostrophe in a word, as in `don't`, is not a quote.
fn words(mut text: &str) -> Vec<String> {
    let mut words = Vec::new();
    while let Some(first) = text.trim_start().chars().next() {
        text = text.trim_start();
        let quoted = ['"', '\''].contains(&first).then(|| text[1..].split_once(first)).flatten();
        let (word, rest) = quoted.or(text.split_once(char::is_whitespace)).unwrap_or((text, ""));
        words.push(word.to_owned());
        text = rest;
    }
    words
}
