//! Durable storage.

mod cluster;
mod documents;
mod error;
mod lease;
mod maintenance;
mod sessions;
mod tokens;
mod turns;
mod usage;

pub use self::{
    cluster::*, documents::*, error::*, lease::*, maintenance::*, sessions::*, tokens::*, turns::*,
    usage::*,
};
