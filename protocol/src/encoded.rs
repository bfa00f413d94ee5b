//! Typed values that are stored as one text.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::{HoldsText, Text};

/// How a type is written as text in the store.
pub trait TextEncoding {
    fn encode(&self) -> String;

    /// Reads what `encode` wrote. Stored text has passed its checksum, so this cannot fail.
    fn decode(text: &str) -> Self;
}

/// A value together with its stored text. Clones share both.
///
/// Many sessions have the same tools, so the store keeps such a value once, by the hash of its
/// text. A value that came from the store is decoded when it is first used.
pub struct Encoded<T>(pub Arc<EncodedValue<T>>);

pub struct EncodedValue<T> {
    text: Text,
    value: OnceLock<T>,
}

impl<T: TextEncoding> Encoded<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(EncodedValue { text: value.encode().into(), value: value.into() }))
    }

    fn from_text(text: Text) -> Self {
        Self(Arc::new(EncodedValue { text, value: OnceLock::new() }))
    }

    pub fn text(&self) -> &Text {
        &self.0.text
    }
}

impl<T: TextEncoding> Deref for Encoded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.value.get_or_init(|| T::decode(&self.0.text))
    }
}

impl<T> Clone for Encoded<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Encoded<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl<T> fmt::Debug for Encoded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.text.fmt(f)
    }
}

impl<T> Serialize for Encoded<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.text.serialize(serializer)
    }
}

impl<'de, T: TextEncoding> Deserialize<'de> for Encoded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer).map(Self::from_text)
    }
}

impl<T: TextEncoding> HoldsText for Encoded<T> {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        let mut text = self.text().clone();
        visit(&mut text);
        if text.is_reference() != self.text().is_reference() {
            *self = Self::from_text(text);
        }
    }
}
