//! Identifiers. Each has its own type and is validated where it enters.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Error, ErrorCode};

/// A record's position in its session's log, counted from 1.
pub type Seq = u64;

/// The number of changes committed to a tenant's catalog.
pub type Generation = u64;

/// Serialises a type through its `Display` and `FromStr`.
macro_rules! serde_as_string {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_string;

/// Defines an id that is safe in a path, a header and a prompt annotation.
macro_rules! slug {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                check_slug(text, $what).map(|()| Self(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                self.as_str() == *other
            }
        }

        serde_as_string!($name);
    };
}

slug!(
    /// A tenant: the owner of sessions, plugins and keys.
    TenantId,
    "tenant id"
);
slug!(
    /// A session, within its tenant.
    SessionId,
    "session id"
);
slug!(
    /// A plugin, as its manifest names it.
    PluginId,
    "plugin name"
);
slug!(
    /// A mode, such as `default` or `plan`.
    ModeId,
    "mode id"
);
slug!(
    /// A tool call. The runtime makes these itself, so every provider accepts them.
    CallId,
    "call id"
);

fn check_slug(text: &str, what: &str) -> Result<(), Error> {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    if text.len() <= 64
        && text.bytes().next().is_some_and(plain)
        && text.bytes().all(|byte| plain(byte) || byte == b'-' || byte == b'_')
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} is not a valid {what}: use 1 to 64 lower-case letters, digits, `-` and `_`, \
         starting with a letter or digit",
        Error::quote(text)
    )))
}

impl TenantId {
    /// Whether this is `default`, the tenant that the machine's own user works as.
    pub fn is_default(&self) -> bool {
        *self == "default"
    }
}

impl Default for TenantId {
    fn default() -> Self {
        Self("default".into())
    }
}

impl SessionId {
    /// The id that spells out `bits`.
    #[doc(hidden)]
    pub fn from_bits(bits: u128) -> Self {
        Self(format!("{bits:032x}").into())
    }
}

impl ModeId {
    /// The built-in mode in which the model may only read.
    pub fn plan() -> Self {
        Self("plan".into())
    }

    /// Whether this is `default`, the mode that needs no reminder.
    pub fn is_default(&self) -> bool {
        *self == "default"
    }
}

impl Default for ModeId {
    fn default() -> Self {
        Self("default".into())
    }
}

impl CallId {
    /// The most calls that one answer may make.
    #[doc(hidden)]
    pub const PER_ANSWER: usize = 256;

    /// The id of call `index` in the answer stored at `seq`: nine letters and digits, which is
    /// what the strictest provider demands.
    #[doc(hidden)]
    pub fn at(seq: Seq, index: usize) -> Self {
        Self(format!("c{seq:06x}{index:02x}").into())
    }
}

/// An agent, within its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentId(Seq);

impl AgentId {
    /// The agent that every session starts with.
    pub const MAIN: Self = Self(0);

    /// The agent started by the record at `seq`.
    #[doc(hidden)]
    pub fn at(seq: Seq) -> Self {
        Self(seq)
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::MAIN { f.write_str("main") } else { write!(f, "a{}", self.0) }
    }
}

impl FromStr for AgentId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text == "main" {
            return Ok(Self::MAIN);
        }
        numbered(text, 'a').map(Self).ok_or_else(|| {
            Error::new(ErrorCode::AgentNotFound, format!("no agent {}", Error::quote(text)))
        })
    }
}

serde_as_string!(AgentId);

/// A message, within its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(Seq);

impl MessageId {
    /// The message stored by the record at `seq`.
    #[doc(hidden)]
    pub fn at(seq: Seq) -> Self {
        Self(seq)
    }

    #[doc(hidden)]
    pub fn seq(self) -> Seq {
        self.0
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "m{}", self.0)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        numbered(text, 'm').map(Self).ok_or_else(|| {
            let message =
                format!("no message {}: use an id from the transcript", Error::quote(text));
            Error::new(ErrorCode::MessageNotFound, message)
        })
    }
}

serde_as_string!(MessageId);

/// A turn, within its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TurnId(u64);

impl TurnId {
    /// The id that spells out `bits`.
    #[doc(hidden)]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[doc(hidden)]
    pub fn not_found(text: &str) -> Error {
        let message = format!("no turn {}; list the turns to see their ids", Error::quote(text));
        Error::new(ErrorCode::TurnNotFound, message)
    }
}

impl fmt::Display for TurnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("t{:016x}", self.0))
    }
}

impl FromStr for TurnId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digits = text.strip_prefix('t').filter(|digits| digits.len() == 16);
        let bits = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        bits.map(Self).ok_or_else(|| Self::not_found(text))
    }
}

serde_as_string!(TurnId);

fn numbered(text: &str, prefix: char) -> Option<Seq> {
    text.strip_prefix(prefix)?.parse().ok()
}
