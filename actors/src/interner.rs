//! Keeps one copy in memory of each large value, however many sessions use it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use onbook_protocol::{Encoded, EncodedValue, Fingerprints, Hash, Text, TextValue, ToolSet};
use parking_lot::Mutex;

/// One tenant's shared values. Each method returns the copy that is already in memory, if any.
#[derive(Default)]
pub struct Interner {
    texts: WeakTable<TextValue>,
    tool_sets: WeakTable<EncodedValue<ToolSet>>,
    fingerprints: WeakTable<EncodedValue<Fingerprints>>,
}

impl Interner {
    pub fn find_text(&self, hash: Hash) -> Option<Text> {
        self.texts.entries.lock().get(&hash)?.upgrade().map(Text)
    }

    pub fn text(&self, text: impl Into<Text>) -> Text {
        let text = text.into();
        Text(self.texts.intern(text.hash(), text.0))
    }

    pub fn tools(&self, tools: Encoded<ToolSet>) -> Encoded<ToolSet> {
        Encoded(self.tool_sets.intern(self.text(tools.text().clone()).hash(), tools.0))
    }

    pub fn fingerprints(&self, sections: Encoded<Fingerprints>) -> Encoded<Fingerprints> {
        Encoded(self.fingerprints.intern(self.text(sections.text().clone()).hash(), sections.0))
    }
}

struct WeakTable<T> {
    /// Locked because sessions on every worker render and restore at the same time.
    entries: Mutex<HashMap<Hash, Weak<T>>>,
}

impl<T> WeakTable<T> {
    fn intern(&self, hash: Hash, value: Arc<T>) -> Arc<T> {
        let mut entries = self.entries.lock();
        if let Some(shared) = entries.get(&hash).and_then(Weak::upgrade) {
            return shared;
        }
        // Sweeping only when the table is full keeps the cost constant on average.
        if entries.len() == entries.capacity() {
            entries.retain(|_, value| value.strong_count() > 0);
            let live = entries.len();
            entries.reserve(live);
        }
        entries.insert(hash, Arc::downgrade(&value));
        value
    }
}

impl<T> Default for WeakTable<T> {
    fn default() -> Self {
        Self { entries: Mutex::default() }
    }
}
