//! Markdown with YAML front matter: a skill, an agent file or a command.

use std::{borrow::Cow, collections::HashMap};

use serde_json::Value;
use serde_saphyr::Spanned;

use super::names::name_advice;
use crate::fs::FileError;

/// The most of a body that stands in for a description.
const FIRST_LINE_CHARS: usize = 240;

/// A parsed file. Keys match in any letter case, with or without `-` and `_`.
pub struct MarkdownFile<'a> {
    pub body: &'a str,
    /// The whole file.
    source: &'a str,
    /// The number of the line with the opening `---`.
    opening_line: usize,
    /// In the order of the file.
    fields: Vec<FrontMatterField>,
}

struct FrontMatterField {
    key: String,
    value: Value,
    line: usize,
}

impl<'a> MarkdownFile<'a> {
    pub fn parse(source: &'a str) -> Result<Self, FileError> {
        let mut lines = (1..).zip(source.split_inclusive('\n'));
        let (opening_line, first) =
            lines.find(|(_, line)| !line.trim().is_empty()).unwrap_or((1, ""));
        if first.trim() != "---" {
            let advice = "start the file with `name:` and `description:` between two `---` lines";
            return Err(invalid(opening_line, advice));
        }
        let mut front_matter = Vec::new();
        loop {
            match lines.next() {
                Some((_, line)) if line.trim_end() == "---" => break,
                Some((_, line)) => front_matter.push(line),
                None => {
                    return Err(invalid(opening_line, "close the front matter with a `---` line"));
                }
            }
        }
        let body_len: usize = lines.map(|(_, line)| line.len()).sum();
        let body = source[source.len() - body_len..].trim();
        // The blank lines make the parser's line numbers those of the file.
        let yaml = "\n".repeat(opening_line) + &quote_free_text(&front_matter);
        Ok(Self { body, source, opening_line, fields: parse_yaml(&yaml)? })
    }

    /// Like [`parse`](Self::parse), for a file that need not have front matter.
    pub fn parse_optional(source: &'a str) -> Result<Self, FileError> {
        let has_some = source.trim_start().lines().next().is_some_and(|line| line.trim() == "---");
        if has_some { Self::parse(source) } else { Ok(Self::plain(source)) }
    }

    /// A text that is all body.
    pub fn plain(source: &'a str) -> Self {
        Self { body: source.trim(), source, opening_line: 1, fields: Vec::new() }
    }

    /// Fails if the front matter is missing or empty while a line of the body sets one of `keys`,
    /// as when a title comes first. Read as body text, that setting would be lost silently.
    pub fn check_not_misplaced(&self, keys: &[&str]) -> Result<(), FileError> {
        if !self.fields.is_empty() {
            return Ok(());
        }
        for (number, line) in (1..).zip(self.source.lines()) {
            let Some((key, _)) = line.split_once(':') else { continue };
            // A line such as "Tools: any linter" is prose.
            if key.starts_with(char::is_lowercase) && keys.iter().any(|it| is_same_key(key, it)) {
                let advice =
                    "this looks like front matter; put it first, between two lines of `---`";
                return Err(invalid(number, advice));
            }
        }
        Ok(())
    }

    /// The `name`, or else `fallback`.
    pub fn name(&self, fallback: &str) -> Result<String, FileError> {
        let name = self.text("name")?.unwrap_or_else(|| fallback.to_owned());
        name_advice(&name).map_or(Ok(name), |advice| Err(self.error_at("name", &advice)))
    }

    /// The start of the body, for a file without a description.
    pub fn first_line(&self) -> String {
        let line = self.body.lines().next().unwrap_or_default().trim_start_matches('#').trim();
        line.chars().take(FIRST_LINE_CHARS).collect()
    }

    /// The description, followed by when to use it.
    pub fn description(&self) -> Result<Option<String>, FileError> {
        let parts = [self.text("description")?, self.text("whenToUse")?];
        Ok(parts.into_iter().flatten().reduce(|what, when| format!("{what} {when}")))
    }

    /// The `argument-hint`, or else one that is made from the names in `arguments`.
    pub fn hint(&self) -> Option<String> {
        if let Ok(Some(hint)) = self.text("argument-hint") {
            return Some(hint);
        }
        let names = self.argument_names().into_iter().map(|name| format!("[{name}]"));
        names.reduce(|all, one| all + " " + &one)
    }

    pub fn argument_names(&self) -> Vec<&str> {
        match self.get("arguments") {
            Ok(Some(Value::String(names))) => names.split_whitespace().collect(),
            Ok(Some(Value::Array(names))) => {
                names.iter().filter_map(|name| name.as_str().or(name["name"].as_str())).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Those of `keys` that are set, listed for a message.
    pub fn any_of(&self, keys: &[&str]) -> Option<String> {
        let set = keys.iter().filter(|key| !matches!(self.get(key), Ok(None)));
        set.map(|key| format!("`{key}`")).reduce(|all, key| all + ", " + &key)
    }

    /// The value of `key` as text. `None` if it is missing or blank.
    pub fn text(&self, key: &str) -> Result<Option<String>, FileError> {
        match self.get(key)? {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim().to_owned()).filter(|t| !t.is_empty())),
            Some(Value::Array(_) | Value::Object(_)) => {
                Err(self.error_at(key, "must be text; put it in quotes"))
            }
            Some(scalar) => Ok(Some(scalar.to_string())),
        }
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, FileError> {
        match self.text(key)?.map(|text| text.to_ascii_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "on" | "1") => Ok(Some(true)),
            Some("false" | "no" | "off" | "0") => Ok(Some(false)),
            Some(_) => Err(self.error_at(key, "must be true or false")),
        }
    }

    /// Tool names, from a list or a string with commas. A misread list could grant a tool that
    /// it was meant to withhold, so anything that is not clearly a list of names is refused.
    pub fn tools(&self, key: &str) -> Result<Option<Vec<String>>, FileError> {
        let unclear = || self.error_at(key, "must be a list of tool names, such as [read, grep]");
        let items = match self.get(key)? {
            None => return Ok(None),
            Some(Value::Array(items)) => items.as_slice(),
            Some(one) => std::slice::from_ref(one),
        };
        let mut names = Vec::new();
        for item in items {
            let found = tool_names(item.as_str().ok_or_else(unclear)?).ok_or_else(unclear)?;
            names.extend(found.into_iter().map(str::to_owned));
        }
        Ok(Some(names))
    }

    /// An error at the last line that sets `key`, or else at the opening `---`.
    pub fn error_at(&self, key: &str, advice: &str) -> FileError {
        let field = self.fields.iter().rfind(|field| is_same_key(&field.key, key));
        let line = field.map_or(self.opening_line, |field| field.line);
        invalid(line, &format!("`{key}` {advice}"))
    }

    fn get(&self, key: &str) -> Result<Option<&Value>, FileError> {
        let mut fields = self.fields.iter().filter(|field| is_same_key(&field.key, key));
        let Some(first) = fields.next() else { return Ok(None) };
        if fields.any(|other| other.value != first.value) {
            return Err(self.error_at(key, "is set twice; remove one"));
        }
        Ok(Some(&first.value).filter(|value| !value.is_null()))
    }
}

fn parse_yaml(yaml: &str) -> Result<Vec<FrontMatterField>, FileError> {
    let options = serde_saphyr::options! {
        // So that `no` and `007` stay text.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        // Aliases of aliases would let a few bytes cost megabytes.
        budget: serde_saphyr::budget! {
            max_nodes: yaml.len() + 16,
            max_total_scalar_bytes: 8 * yaml.len() + 64,
        },
    };
    let mapping: HashMap<Spanned<String>, Spanned<Value>> =
        serde_saphyr::from_str_with_options(yaml, options)
            .map_err(|error| FileError::Yaml(error.to_string()))?;
    let mut fields = Vec::new();
    for (key, Spanned { mut value, defined, .. }) in mapping {
        // Every key takes text, so a number keeps its spelling: `1.10` is not `1.1`.
        if value.is_number()
            && let Some(written) = source_text(yaml, defined.span())
        {
            value = written.into();
        }
        let line = key.referenced.line() as usize;
        fields.push(FrontMatterField { key: key.value, value, line });
    }
    fields.sort_by(|one, other| (one.line, &one.key).cmp(&(other.line, &other.key)));
    Ok(fields)
}

fn source_text(yaml: &str, span: serde_saphyr::Span) -> Option<&str> {
    yaml.get(span.byte_offset()? as usize..)?.get(..span.byte_len()? as usize)
}

/// Joins the front matter's lines, and quotes two kinds of value that real files leave unquoted
/// and YAML would not take as text: a description with a colon, as in `Use when: tests fail`, and
/// a hint in brackets, as in `[file] [line]`. The number of lines stays the same.
fn quote_free_text(lines: &[&str]) -> String {
    let is_continuation = |_: &&str, next: &&str| next.starts_with(char::is_whitespace);
    let mut yaml = String::new();
    for entry in lines.chunk_by(is_continuation) {
        yaml += &quote_entry(&entry.concat());
    }
    yaml
}

/// `entry` is a top-level `key: value`, with the indented lines that continue it.
fn quote_entry(entry: &str) -> Cow<'_, str> {
    let Some((key, rest)) = entry.split_once(": ") else { return entry.into() };
    let value = rest.trim_start_matches(' ').trim_end();
    // A commented-out entry is left alone.
    if !key.starts_with(char::is_alphabetic) {
        return entry.into();
    }
    // These start a quoted or block value, an anchor, a tag, a comment or a nested value.
    if value.starts_with(['"', '\'', '|', '>', '&', '!', '#', '\n']) {
        return entry.into();
    }
    let needs_quotes = if is_same_key(key, "description") || is_same_key(key, "whenToUse") {
        let mut words = value.split_whitespace().take_while(|word| !word.starts_with('#'));
        words.any(|word| word.ends_with(':'))
    } else {
        is_same_key(key, "argument-hint") && value.starts_with(['[', '{'])
    };
    if !needs_quotes {
        return entry.into();
    }
    let line_ends = &rest[rest.trim_end().len()..];
    format!("{key}: '{}'{line_ends}", value.replace('\'', "''")).into()
}

/// Compares the letters and digits of two keys, in any letter case.
fn is_same_key(one: &str, other: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = char> {
        key.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

/// Splits at commas and spaces, except in brackets such as those of `Bash(git add, git rm)`.
fn tool_names(text: &str) -> Option<Vec<&str>> {
    let mut depth = 0;
    let names = text.split(|c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && (c == ',' || c.is_whitespace())
    });
    let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    let is_name = |name: &&str| {
        let mut tool = name.chars().take_while(|c| *c != '(');
        !name.starts_with('-') && tool.all(|c| c.is_alphanumeric() || "-_.*:/".contains(c))
    };
    (depth == 0 && names.iter().all(is_name)).then_some(names)
}

fn invalid(line: usize, advice: &str) -> FileError {
    FileError::FrontMatter { line, advice: advice.to_owned() }
}
