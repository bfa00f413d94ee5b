//! Typed access to the store: encoding, checksums, format versions and deadlines.

mod checksum;
mod codec;
mod deadline;
pub mod expiry;
pub mod export;
pub mod generations;
mod inbox;
mod tenant_store;
mod tokens;
pub mod versions;

pub use checksum::StoreLocation;
pub use codec::{decode_catalog, encode_catalog};
pub use inbox::Inbox;
pub use tenant_store::{Document, TenantStore, session_damaged, session_error};
pub use tokens::AccessTokens;
