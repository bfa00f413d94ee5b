//! The embedding API: thin, cloneable handles that hide the actors.
//!
//! This is the only module of the crate that uses the actors. The access rules, ACP, the cluster,
//! the server and the `onbook` program are all built on it. What the first four need beyond the public API is
//! `pub(crate)`, in an `impl` block at the end of each type's file. What the program needs is in
//! [`internal`].

mod agent;
mod change_list;
mod check;
#[cfg(feature = "server")]
mod cluster_node;
mod configured_model;
mod expiry;
mod inputs;
#[cfg(feature = "cli")]
pub mod internal;
mod plugin;
mod plugins;
mod prompt;
mod resolver;
mod runtime;
mod session;
mod sessions;
mod tenant;
mod tenant_builder;
pub mod testing;
mod tokens;
mod turn;
mod updates;

pub use onbook_actors::{
    Expired, Steered, ToolRule,
    ports::{
        Caller, ContextHook, HookContext, HookError, Participant, Policy, Remind, ToolContext,
        ToolOutput, Verdict,
    },
};
#[cfg(feature = "server")]
pub(crate) use onbook_actors::{
    ForkOptions, LiveStatus, MetricsSnapshot, SessionStatus,
    ports::{Editor, InputQuery},
};

pub use self::{
    agent::Agent,
    change_list::{ChangeList, InstallSource, Plan},
    check::check_plugin,
    configured_model::ConfiguredModel,
    expiry::Expiry,
    inputs::Inputs,
    plugin::Plugin,
    plugins::{Changes, Plugins},
    prompt::Prompt,
    resolver::Resolver,
    runtime::{Runtime, RuntimeBuilder},
    session::Session,
    sessions::{SessionOptions, Sessions},
    tenant::Tenant,
    tenant_builder::TenantBuilder,
    tokens::Tokens,
    turn::Turn,
    updates::Updates,
};
#[cfg(feature = "server")]
pub(crate) use self::{
    cluster_node::ClusterNode, sessions::SessionQuery, turn::QueuedTurn, updates::Subscriber,
};

/// The types for writing your own model provider: implement [`Model`](model::Model).
pub mod model {
    pub use onbook_actors::ports::{
        Delta, DeltaStream, Failure, Model, ModelError, ModelOptions, Request,
    };
    pub use onbook_protocol::{MessageView, PartView, Purpose, ToolSpec};
}

/// Implements `Debug` with only the type's name, for handles whose fields mean nothing to users.
macro_rules! opaque_debug {
    ($($name:ident),*) => {
        $(impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        })*
    };
}

opaque_debug!(
    Agent,
    ConfiguredModel,
    Inputs,
    Plugins,
    Runtime,
    Session,
    Sessions,
    Tenant,
    TenantBuilder,
    Tokens
);

/// Runs the examples of the embedding guide as doc tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct EmbeddingGuide;

/// Runs the examples of the testing guide as doc tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/testing.md")]
struct TestingGuide;
