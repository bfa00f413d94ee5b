//! What a remote client may do and see, whichever protocol it speaks.
//!
//! ACP and the HTTP API both reach the embedding API through [`ClientAccess`], so neither has rules of its own.

mod aliases;
mod client;
mod inline_plugin;
mod inputs;
mod paging;
mod plugins;
mod sessions;
mod tenant;

pub use self::{
    aliases::AliasTarget,
    client::{ClientAccess, ClientTransport},
    inputs::{AnswerFields, even_if_null, parse_answer, result_text},
    paging::{DEFAULT_PAGE_SIZE, Page, PageRequest, invalid_cursor},
    plugins::{
        ChangesRequest, CompareRequest, ExposureRequest, MarketplaceRequest, PluginContent,
        RollbackRequest,
    },
    sessions::{SessionChoices, SessionFilter, TurnChoices, stage_revert},
};
