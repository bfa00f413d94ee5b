//! A session's log: how records are stored, what they mean, and who may write one.

mod amendments;
mod archive;
mod checksum;
mod codec;
mod deadline;
pub mod export;
mod foreign;
mod journal;
mod ledger;
mod listings;
mod losses;
mod pool;
mod replay;
mod shelves;
mod tokens;
mod upkeep;

pub use archive::{TenantStore, about};
pub use checksum::StoreLocation;
pub use foreign::replay_foreign;
pub use journal::{Fence, Journal, Pen};
pub use replay::{boundary, hidden_history, replay_with};
pub use shelves::Document;
pub use tokens::AccessTokens;
pub use upkeep::Expired;
