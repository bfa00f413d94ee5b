//! Decides whether a hook's matcher fits an event.

use std::collections::HashMap;

use onbook_actors::ports::{HookInvocation, HookPayload};
use onbook_protocol::{
    Error,
    PluginFormat::{Gemini, Kimi},
};
use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};
use regex_syntax::ast::{ErrorKind, parse::Parser};

use super::{input, tool_call};

/// The most compiled matchers that are cached. One more empties the cache.
const MAX_CACHED: usize = 256;
/// The most memory that one compiled matcher may take, in bytes.
const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct MatcherCache(Mutex<HashMap<String, Option<Regex>>>);

pub enum MatcherError {
    /// No agent program would run its hook.
    Invalid(String),
    /// The plugin's own agent program can evaluate it, so its hook may be due.
    Unsupported(String),
}

impl MatcherCache {
    pub fn matches(&self, invocation: HookInvocation<'_>) -> Result<bool, MatcherError> {
        let HookInvocation { plugin, hook, payload, .. } = invocation;
        let format = plugin.format;
        let subjects = match payload {
            // These two programs do not fire `SessionStart` after a compaction.
            HookPayload::SessionStart { source: "compact" } if matches!(format, Kimi | Gemini) => {
                return Ok(false);
            }
            _ => subjects(invocation),
        };
        let matcher = hook.matcher.as_deref().unwrap_or_default();
        if matcher.is_empty() || subjects.is_empty() || (matcher == "*" && format != Kimi) {
            return Ok(true);
        }
        let is_list = match format {
            Kimi => false,
            Gemini => input::call(payload).is_none(),
            _ => matcher.chars().all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c)),
        };
        if is_list {
            let is_subject = |name: &str| subjects.iter().any(|subject| subject == name.trim());
            return Ok(matcher.split(['|', ',']).any(is_subject));
        }
        let regex = self.compile(matcher).ok_or_else(|| compile_error(matcher))?;
        Ok(subjects.iter().any(|subject| regex.is_match(subject)))
    }

    fn compile(&self, matcher: &str) -> Option<Regex> {
        if let Some(known) = self.0.lock().get(matcher) {
            return known.clone();
        }
        let regex = RegexBuilder::new(matcher).size_limit(MAX_COMPILED_BYTES).build().ok();
        let mut cache = self.0.lock();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(matcher.to_owned(), regex.clone());
        regex
    }
}

/// Why a matcher did not compile.
fn compile_error(matcher: &str) -> MatcherError {
    let message = |problem| format!("its matcher {} {problem}", Error::quote(matcher));
    match Parser::new().parse(matcher).as_ref().map_err(|error| error.kind()) {
        Ok(_) => MatcherError::Unsupported(message("is too large, or has an unknown class")),
        Err(ErrorKind::UnsupportedLookAround | ErrorKind::UnsupportedBackreference) => {
            MatcherError::Unsupported(message("uses look-around or back-references"))
        }
        Err(_) => MatcherError::Invalid(message("is not a regular expression")),
    }
}

/// The texts that a matcher is tested against. If there are none, the event ignores matchers.
fn subjects(HookInvocation { plugin, payload, .. }: HookInvocation<'_>) -> Vec<String> {
    if let Some(call) = input::call(payload) {
        return tool_call::names(plugin, &call.name);
    }
    let subject = match payload {
        HookPayload::SessionStart { source } => source,
        HookPayload::SessionEnd => input::end_reason(plugin.format),
        HookPayload::Notification { .. } => input::notification_type(plugin.format),
        HookPayload::StopFailure { code, .. } => code,
        HookPayload::SubagentStart { profile, .. } | HookPayload::SubagentStop { profile, .. } => {
            profile
        }
        HookPayload::PreCompact { trigger } | HookPayload::PostCompact { trigger, .. } => trigger,
        HookPayload::UserPromptSubmit { prompt } if plugin.format == Kimi => prompt,
        _ if plugin.format == Kimi => "",
        _ => return Vec::new(),
    };
    vec![subject.to_owned()]
}
