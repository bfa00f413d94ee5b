//! Onbook's stores, model providers and plugin files: the outside world behind the actors'
//! [`ports`](onbook_actors::ports).
//!
//! SQL, HTTP and the file system appear here and in no crate below. This crate knows no actor and
//! makes no decision about a session. A store keeps bytes that it never interprets, and a provider
//! sends the request that it is given.
//!
//! Invariants:
//! - No asynchronous method blocks its caller's thread.
//! - A library's own error never crosses a port: it becomes the port's error, with what to do next.

pub mod backup;
mod disk;
pub mod folders;
mod fs;
mod home;
mod hooks;
mod http;
mod image;
mod library;
#[cfg(feature = "mcp")]
mod mcp;
mod model;
mod no_mcp;
mod plugins;
mod process;
mod sandbox;
mod secrets;
mod store;
mod system;
mod tool_aliases;
mod tools;
mod trusted_url;
mod workspace;

pub use disk::Disk;
pub use fs::KeyFiles;
pub use fs::decode_text;
pub use hooks::CommandHooks;
pub use http::share_connections;
#[cfg(feature = "mcp")]
pub use mcp::Mcp;
pub use model::{Anthropic, Echo, OpenAi, OpenAiApi, Thinking, encode_by_recipe, streams};
pub use no_mcp::NoMcp;
pub use plugins::validate_plugin;
pub use process::shell::shell_name;
pub use sandbox::{Sandbox, try_sandbox};
#[cfg(feature = "postgres")]
pub use store::{CopyProgress, Postgres, copy_to_postgres};
pub use store::{Memory, Sqlite, SqliteFile};
pub use system::{RandomIds, SystemClock};
pub use tool_aliases::is_tool_alias;
pub use tools::{Tool, Typed, file_tools, shell_tool};
pub use trusted_url::TrustedUrl;
pub use workspace::ProtectedPaths;
