//! The traits through which the actors reach the outside world.

mod access;
mod bundle;
mod clock;
mod command_hooks;
mod files;
mod host;
mod mcp;
mod model;
mod source;
mod store;
mod testing;
mod tool;

pub use self::{
    access::*, bundle::*, clock::*, command_hooks::*, files::*, host::*, mcp::*, model::*,
    source::*, store::*, testing::*, tool::*,
};
