//! The messages between the load generator and the mock model.
//!
//! A prompt states what its request must hold and how to answer it, so the mock keeps no state.
//! Each marker is a list of hexadecimal numbers that ends in `;`, which JSON does not escape.

use std::time::{Duration, SystemTime};

use memchr::{memchr, memmem};

const PROMPT_PREFIX: &str = "bench-ask:";
const PLUGIN_PREFIX: &str = "bench-rules:";
/// The file in each tenant's folder that the mock reads in its tool calls, and its text.
pub const FILE_NAME: &str = "notes.txt";
pub const FILE_TEXT: &str = "bench-file";

/// A prompt that tells the mock what to check and how to answer.
#[derive(Clone, Copy)]
pub struct MockPrompt {
    /// The newest plugin version whose install had returned when the prompt was sent.
    pub plugin: PluginVersion,
    /// Distinguishes this prompt's answer from any other.
    pub nonce: u64,
    pub pacing: Pacing,
}

/// One version of one tenant's plugin.
#[derive(Clone, Copy)]
pub struct PluginVersion {
    pub tenant: u64,
    pub version: u64,
}

/// How the mock answers: the wait before each step, the last step's chunks and the gap between them, and
/// how many steps call a tool first.
#[derive(Clone, Copy)]
pub struct Pacing {
    pub latency: Duration,
    pub chunks: u64,
    pub gap: Duration,
    pub tool_calls: u64,
}

/// What the mock does with one request.
pub enum MockStep {
    ReadFile(MockPrompt),
    Answer(MockPrompt),
    /// A check has failed, so it answers with this text.
    Fail(String),
}

impl MockPrompt {
    pub fn text(&self) -> String {
        let Self { plugin: PluginVersion { tenant, version }, nonce, pacing } = self;
        let latency = pacing.latency.as_micros();
        let chunks = pacing.chunks;
        let gap = pacing.gap.as_micros();
        let calls = pacing.tool_calls;
        format!(
            "{PROMPT_PREFIX}{tenant:x}.{version:x}.{nonce:08x}.{latency:x}.{chunks:x}.{gap:x}.{calls:x};"
        )
    }

    /// Parses the last prompt in `text`, and gives what follows its start. It searches from the end, so a
    /// long history costs nothing.
    pub fn last_in(text: &[u8]) -> Option<(Self, &[u8])> {
        let marker = &text[memmem::rfind(text, PROMPT_PREFIX.as_bytes())? + PROMPT_PREFIX.len()..];
        let [tenant, version, nonce, latency, chunks, gap, tool_calls] = parse_marker(marker)?;
        let [latency, gap] = [latency, gap].map(Duration::from_micros);
        let pacing = Pacing { latency, chunks, gap, tool_calls };
        Some((Self { plugin: PluginVersion { tenant, version }, nonce, pacing }, marker))
    }

    /// The step that follows `results` tool results, whose text is in `since_prompt`.
    pub fn next_step(self, results: usize, since_prompt: &[u8]) -> MockStep {
        if memmem::find_iter(since_prompt, FILE_TEXT).count() != results {
            MockStep::Fail("a tool's result did not hold the file's text;".into())
        } else if (results as u64) < self.pacing.tool_calls {
            MockStep::ReadFile(self)
        } else {
            MockStep::Answer(self)
        }
    }

    /// Checks that a system prompt holds this tenant's plugin once, at this version or a later one.
    /// The error is the text that the mock answers with instead.
    pub fn check_system_prompt<'a>(
        &self,
        system: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<(), String> {
        let PluginVersion { tenant, version } = self.plugin;
        let markers = system.into_iter().flat_map(|text| {
            memmem::find_iter(text, PLUGIN_PREFIX)
                .filter_map(|at| parse_marker(&text[at + PLUGIN_PREFIX.len()..]))
        });
        let mut count = 0;
        for [owner, found] in markers {
            if owner != tenant {
                return Err("the request held another tenant's text;".into());
            }
            if found < version {
                return Err(format!("the request was stale: version {found}, not {version};"));
            }
            count += 1;
        }
        match count {
            2 => Ok(()),
            _ => Err("the request did not hold its tenant's text, whole and once;".into()),
        }
    }

    /// One chunk of the answer, which holds the time when it was due and the size of the request.
    /// The time is backdated by `late`, so that a slow mock does not hide a stall.
    pub fn chunk(&self, index: u64, late: Duration, request_bytes: usize) -> String {
        let due = unix_micros().saturating_sub(late.as_micros() as u64);
        format!("{:08x}.{index:x}.{due:x}.{request_bytes:06x};", self.nonce)
    }
}

impl PluginVersion {
    /// The plugin's instructions: about `bytes` bytes between two markers. No two versions share a
    /// line.
    pub fn text(self, bytes: usize) -> String {
        let Self { tenant, version } = self;
        let marker = format!("{PLUGIN_PREFIX}{tenant:x}.{version:x};");
        let line = format!("\nFollow version {version} of the rules of tenant {tenant:x}.");
        format!(
            "{marker}{}\n{marker}",
            line.repeat(bytes.saturating_sub(2 * marker.len()) / line.len())
        )
    }
}

impl Pacing {
    /// The time from the request to the last chunk.
    pub fn duration(self) -> Duration {
        self.latency + self.gap.mul_f64(self.chunks.saturating_sub(1) as f64)
    }
}

/// Checks an answer as it arrives, however its chunks were split or joined on the way.
pub struct AnswerChecker {
    prompt: MockPrompt,
    chunks: u64,
    pending: String,
    request_bytes: usize,
}

impl AnswerChecker {
    pub fn new(prompt: MockPrompt) -> Self {
        Self { prompt, chunks: 0, pending: String::new(), request_bytes: 0 }
    }

    /// Adds streamed text, and calls `on_chunk` with the delay of each chunk that it completes.
    pub fn push(&mut self, text: &str, mut on_chunk: impl FnMut(Duration)) -> Result<(), String> {
        self.pending.push_str(text);
        while let Some(end) = self.pending.find(';') {
            match parse_marker(self.pending.as_bytes()) {
                Some([nonce, index, due, bytes])
                    if (nonce, index) == (self.prompt.nonce, self.chunks) =>
                {
                    on_chunk(Duration::from_micros(unix_micros().saturating_sub(due)));
                    self.request_bytes = bytes as usize;
                }
                _ => return Err(format!("wrong answer: {:.200}", &self.pending[..end])),
            }
            self.chunks += 1;
            self.pending.drain(..=end);
        }
        Ok(())
    }

    /// Returns the size of the request, or an error if the answer is incomplete.
    pub fn finish(self) -> Result<usize, String> {
        let found = self.chunks;
        let wanted = self.prompt.pacing.chunks;
        match self.pending.as_str() {
            "" if found == wanted => Ok(self.request_bytes),
            "" => Err(format!("wrong answer: {found} chunks, not {wanted}")),
            pending => Err(format!("wrong answer: {pending:.200}")),
        }
    }
}

fn parse_marker<const N: usize>(marker: &[u8]) -> Option<[u64; N]> {
    let mut fields = str::from_utf8(&marker[..memchr(b';', marker)?]).ok()?.split('.');
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = u64::from_str_radix(fields.next()?, 16).ok()?;
    }
    fields.next().is_none().then_some(numbers)
}

/// The wall-clock time in microseconds, which the mock and the load generator can compare.
fn unix_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}
