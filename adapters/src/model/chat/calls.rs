//! Assembles tool calls from their streamed fragments.
//!
//! The API reference says that `index` tells which call a fragment belongs to. Real servers leave
//! it out or give every call the same one, leave ids empty or repeat them, and repeat a name or a
//! whole call.

use onbook_actors::ports::Delta;
use onbook_protocol::CallId;
use serde::Deserialize;
use serde_json::Value;

use super::seal::ChatSeal;

#[derive(Default)]
pub struct CallAssembler(Vec<PartialCall>);

#[derive(Default)]
struct PartialCall {
    index: Option<i64>,
    id: String,
    name: String,
    arguments: String,
    extra: Option<Value>,
    nesting: JsonNesting,
    /// Whether the name came again after the arguments had ended. Another call of the same tool may
    /// follow.
    name_repeated: bool,
}

#[derive(Deserialize)]
pub struct CallFragment {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionFragment>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct FunctionFragment {
    name: Option<String>,
    /// Text, or from some servers the object itself.
    #[serde(default)]
    arguments: Value,
}

impl CallAssembler {
    /// The deltas for `fragment`: more of a call, and a seal if data must be sent back with that
    /// call.
    pub fn add(&mut self, mut fragment: CallFragment) -> impl Iterator<Item = Delta> + use<> {
        let extra = fragment.extra_content.take();
        let extra = extra.map(|json| (json, fragment.index, fragment.id.clone()));
        let more = self.extend(fragment);
        let seal = extra.and_then(|(json, index, id)| {
            let call = match more {
                Some(Delta::Call { index, .. }) => index,
                _ => self.find(index, &id.unwrap_or_default(), "")?,
            };
            let is_new = self.0[call].extra.as_ref() != Some(&json);
            let json = self.0[call].extra.insert(json).to_string();
            is_new.then(|| Delta::Seal(ChatSeal::ExtraContent { call, json: &json }.to_stored()))
        });
        more.into_iter().chain(seal)
    }

    fn extend(&mut self, fragment: CallFragment) -> Option<Delta> {
        // The answer already has too many calls, and each further one would be compared with them
        // all.
        if self.0.len() > CallId::PER_ANSWER {
            return None;
        }
        let FunctionFragment { name, arguments } = fragment.function?;
        let id = fragment.id.unwrap_or_default();
        let mut name = name.unwrap_or_default();
        let arguments = match arguments {
            Value::Null => String::new(),
            Value::String(text) => text,
            object => object.to_string(),
        };
        if name.is_empty() && arguments.is_empty() {
            return None;
        }

        let mut found = self.find(fragment.index, &id, &name);
        if let Some(call) = found.map(|index| &mut self.0[index]) {
            let has_ended = call.nesting.has_ended;
            if name == call.name {
                name.clear();
                call.name_repeated = has_ended;
            }
            if !name.is_empty() && !call.name.is_empty() && !call.arguments.is_empty() {
                found = None;
            } else if has_ended && !id.is_empty() && arguments == call.arguments {
                return None;
            } else if call.name_repeated && arguments.trim_start().starts_with('{') {
                call.name_repeated = false;
                found = None;
                name = call.name.clone();
            }
        }
        if name.is_empty() && arguments.is_empty() {
            return None;
        }
        let index = found.unwrap_or_else(|| {
            self.0.push(PartialCall { index: fragment.index, id, ..PartialCall::default() });
            self.0.len() - 1
        });
        let call = &mut self.0[index];
        call.name.push_str(&name);
        call.arguments.push_str(&arguments);
        call.nesting.read(&arguments);
        Some(Delta::Call { index, name, arguments })
    }

    /// The latest call that this index and id can stand for. A new id starts a call only if a name
    /// comes with it, since some servers make one up for each frame.
    fn find(&self, index: Option<i64>, id: &str, name: &str) -> Option<usize> {
        let fits = |call: &PartialCall| index.is_none() || call.index == index;
        let by_id = self.0.iter().rposition(|call| fits(call) && !id.is_empty() && call.id == id);
        by_id.or_else(|| self.0.iter().rposition(fits).filter(|_| id.is_empty() || name.is_empty()))
    }
}

/// Follows JSON just far enough to see where an object ends.
#[derive(Default)]
struct JsonNesting {
    depth: usize,
    in_string: bool,
    after_backslash: bool,
    has_ended: bool,
}

impl JsonNesting {
    fn read(&mut self, json: &str) {
        for byte in json.bytes() {
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.after_backslash = byte == b'\\',
                b'{' => self.depth += 1,
                b'}' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.has_ended |= self.depth == 0;
                }
                _ => {}
            }
        }
    }
}
