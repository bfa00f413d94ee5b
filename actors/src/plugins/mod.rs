//! A tenant's plugin service: it commits catalog generations and waits for those who follow them.

mod barrier;
mod carrier;
mod catalogs;
mod edit;
mod history;
mod keeper;
mod nodes;
mod service;
mod sweeper;

pub use barrier::{Barrier, Followers, Ticket};
pub use edit::{CatalogEdit, InMemoryPlugin};
pub use service::{PluginService, Plugins};
