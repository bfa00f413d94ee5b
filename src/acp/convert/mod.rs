//! Conversions between ACP's types and Onbook's.

pub mod calls;
pub mod content;
mod mcp_servers;
pub mod options;

pub use mcp_servers::McpServersParam;
