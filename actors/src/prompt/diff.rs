//! Shows how two system prompts differ, in a way that is the same for all sessions that get one change.

use std::time::{Duration, Instant};

use onbook_protocol::{Hash, PLUGIN_ANNOTATION, SystemPrompt, Text};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

const CONTEXT_LINES: usize = 2;
/// After this long, the rest of a diff is still right but may be longer than it need be.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// The segments in which two prompts differ, with the rest of the lines that those start and end in.
pub struct ChangedSpan<'a> {
    /// The bytes of the segments before them.
    pub offset: usize,
    line_start: String,
    before: Vec<&'a Text>,
    after: Vec<&'a Text>,
    line_end: String,
}

/// Equal for spans with equal diffs, and cheap to make however long their texts are.
pub type SpanKey = (String, Vec<Hash>, Vec<Hash>, String);

pub struct SpanDiff {
    pub text: String,
    /// How many bytes the changed segments start with alike.
    pub shared_bytes: usize,
}

impl<'a> ChangedSpan<'a> {
    pub fn new(before: &'a SystemPrompt, after: &'a SystemPrompt) -> Self {
        let mut before = Vec::from_iter(before.texts());
        let mut after = Vec::from_iter(after.texts());
        let leading = before.iter().zip(&after).take_while(|(old, new)| old == new).count();
        let head: Vec<_> = before.drain(..leading).collect();
        after.drain(..leading);
        let from_ends = before.iter().rev().zip(after.iter().rev());
        let trailing = from_ends.take_while(|(old, new)| old == new).count();
        let tail = before.split_off(before.len() - trailing);
        after.truncate(after.len() - trailing);

        let last_line = head.iter().rev().flat_map(|text| text.chars().rev());
        let line_start = Vec::from_iter(last_line.take_while(|c| *c != '\n'));
        Self {
            offset: head.iter().map(|text| text.len()).sum(),
            line_start: line_start.into_iter().rev().collect(),
            before,
            after,
            line_end: tail
                .iter()
                .flat_map(|text| text.chars())
                .take_while(|c| *c != '\n')
                .collect(),
        }
    }

    pub fn key(&self) -> SpanKey {
        let hashes = |texts: &[&Text]| texts.iter().map(|text| text.hash()).collect();
        (self.line_start.clone(), hashes(&self.before), hashes(&self.after), self.line_end.clone())
    }

    pub fn diff(&self) -> SpanDiff {
        let [before, after] = [&self.before, &self.after].map(|texts| {
            let middle: String = texts.iter().map(|text| text.as_str()).collect();
            format!("{}{middle}{}", self.line_start, self.line_end)
        });
        let shared = before.bytes().zip(after.bytes()).take_while(|(old, new)| old == new).count();
        SpanDiff { text: line_diff(&before, &after), shared_bytes: shared - self.line_start.len() }
    }
}

/// The lines that go and come. Only a plugin's own lines are shown around them, since any other may differ
/// between sessions.
pub fn line_diff(before: &str, after: &str) -> String {
    let old = Vec::from_iter(before.split('\n'));
    let new = Vec::from_iter(after.split('\n'));
    let deadline = Some(Instant::now() + DIFF_TIMEOUT);
    let operations = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    let plugins_start =
        old.iter().position(|line| plugin_name(line).is_some()).unwrap_or(old.len());
    let mut diff = String::new();
    for group in group_diff_ops(operations, CONTEXT_LINES) {
        let first_change = group.iter().find(|it| it.tag() != DiffTag::Equal);
        let above = &old[..first_change.map_or(0, |it| it.old_range().start)];
        match above.iter().rev().find_map(|line| plugin_name(line)) {
            Some(name) => diff.extend(["@@ after the start of plugin ", name, "\n"]),
            None => diff.push_str("@@\n"),
        }
        for operation in group {
            let (tag, removed, added) = operation.as_tag_tuple();
            let mut write = |sign: &str, lines: &[&str]| {
                diff.extend(lines.iter().flat_map(|line| [sign, line, "\n"]));
            };
            if tag == DiffTag::Equal {
                write(
                    " ",
                    old.get(removed.start.max(plugins_start)..removed.end).unwrap_or_default(),
                );
            } else {
                write("-", &old[removed]);
                write("+", &new[added]);
            }
        }
    }
    diff
}

fn plugin_name(line: &str) -> Option<&str> {
    line.strip_prefix(PLUGIN_ANNOTATION)?.strip_suffix(" -->")
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Segment, SegmentSource};

    use super::*;

    fn diff(before: &[&str], after: &[&str]) -> (String, usize) {
        let prompt = |texts: &[&str]| {
            SystemPrompt(
                texts.iter().map(|it| Segment(SegmentSource::Template, (*it).into())).collect(),
            )
        };
        let (before, after) = (prompt(before), prompt(after));
        let span = ChangedSpan::new(&before, &after);
        let SpanDiff { text, shared_bytes } = span.diff();
        (text, span.offset + shared_bytes)
    }

    #[test]
    fn a_diff_has_whole_lines_however_the_prompts_are_split() {
        let cases: [(&[&str], &[&str], _, _); 4] = [
            (&["a\n"], &["a\n", "b\n"], "@@\n+b\n", 2),
            (&["a\nx ", "old", " y\nz"], &["a\nx ", "new", " y\nz"], "@@\n-x old y\n+x new y\n", 4),
            (&["in /one\nz"], &["in /one\n", "b\n", "z"], "@@\n+b\n", 8),
            (&["a", "a"], &["a"], "@@\n-aa\n+a\n", 1),
        ];
        for (before, after, text, shared) in cases {
            assert_eq!(diff(before, after), (text.to_owned(), shared), "{before:?}");
        }
    }

    #[test]
    fn only_a_plugins_own_lines_are_context() {
        let block = |last| format!("own\n<!-- From: plugin shop -->\n{last}");
        let expected =
            "@@ after the start of plugin shop\n <!-- From: plugin shop -->\n-old\n+new\n";
        assert_eq!(line_diff(&block("old"), &block("new")), expected);
    }
}
