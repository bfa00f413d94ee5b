//! Shared text that is hashed once, encoded once and stored once.

use std::{
    fmt,
    ops::Deref,
    str::FromStr,
    sync::{Arc, LazyLock, OnceLock},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser::SerializeMap};

use crate::ids::serde_as_string;

/// The first 160 bits of a BLAKE3 hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash([u8; 20]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<blake3::Hash> for Hash {
    fn from(full: blake3::Hash) -> Self {
        Self(std::array::from_fn(|index| full.as_bytes()[index]))
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
        let digits = self.0.map(|byte| [digit(byte >> 4), digit(byte & 15)]);
        f.pad(str::from_utf8(digits.as_flattened()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.8}")
    }
}

impl FromStr for Hash {
    type Err = blake3::HexError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(format!("{hex}{:024}", 0)).map(Self::from)
    }
}

serde_as_string!(Hash);

/// Immutable text that is cheap to clone.
///
/// It serialises as a string. On its way to and from a store, large text is swapped for a
/// [reference](Self::reference), which serialises as `{"hash": …}`.
#[derive(Clone)]
pub struct Text(pub Arc<TextValue>);

impl Default for Text {
    fn default() -> Self {
        static EMPTY: LazyLock<Text> = LazyLock::new(|| Text(Arc::default()));
        EMPTY.clone()
    }
}

#[derive(Default)]
pub struct TextValue {
    text: Box<str>,
    is_reference: bool,
    /// Cached, so that building a request does not have to read the text.
    has_words: bool,
    hash: OnceLock<Hash>,
    /// The text with JSON's escapes, or `None` if it needs none.
    escaped: OnceLock<Option<Box<str>>>,
}

impl Text {
    /// A reference to the stored text with this hash. Its own content is empty.
    pub fn reference(hash: Hash) -> Self {
        Self(Arc::new(TextValue { is_reference: true, hash: hash.into(), ..TextValue::default() }))
    }

    pub fn is_reference(&self) -> bool {
        self.0.is_reference
    }

    /// Whether it is empty or only white space.
    pub fn is_blank(&self) -> bool {
        !self.0.has_words
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub fn hash(&self) -> Hash {
        *self.0.hash.get_or_init(|| Hash::of(self.as_bytes()))
    }

    /// The text as it stands between the quotes of a JSON string. It is worked out once, so a
    /// request is built by copying.
    pub fn json_escaped(&self) -> &str {
        let escaped = self.0.escaped.get_or_init(|| {
            let quoted = serde_json::to_string(self.as_str()).expect("a string always serialises");
            (quoted.len() > self.len() + 2).then(|| quoted[1..quoted.len() - 1].into())
        });
        escaped.as_deref().unwrap_or(self)
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        let has_words = !text.trim_start().is_empty();
        Self(Arc::new(TextValue { text: text.into(), has_words, ..TextValue::default() }))
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        if self.is_reference() || other.is_reference() {
            return self.hash() == other.hash();
        }
        match (self.0.hash.get(), other.0.hash.get()) {
            // This spares reading two long texts that differ only near their ends.
            (Some(own), Some(theirs)) => own == theirs,
            _ => Arc::ptr_eq(&self.0, &other.0) || self.as_str() == other.as_str(),
        }
    }
}

impl Eq for Text {}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !self.is_reference() {
            return serializer.serialize_str(self);
        }
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry("hash", &self.hash())?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text or its hash")
            }

            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(text.into())
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Text, A::Error> {
                let entry = map.next_entry::<de::IgnoredAny, Hash>()?;
                let (_, hash) = entry.ok_or_else(|| de::Error::missing_field("hash"))?;
                Ok(Text::reference(hash))
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

/// Stored data whose large texts can be swapped for references and back.
///
/// A field that is not visited stays inline.
pub trait HoldsText {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text));
}

impl HoldsText for Text {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        visit(self);
    }
}

impl<T: HoldsText> HoldsText for Option<T> {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        self.as_mut_slice().visit_text(visit);
    }
}

impl<T: HoldsText> HoldsText for [T] {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        for item in self {
            item.visit_text(visit);
        }
    }
}
