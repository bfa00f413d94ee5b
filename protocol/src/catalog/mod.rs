//! What plugins contribute, and the changes that are made to them.

pub mod diagnostic;
pub mod history;
pub mod hook;
pub mod marketplace;
pub mod mcp;
pub mod past;
pub mod plan;
pub mod progress;
pub mod report;
pub mod setting;
pub mod state;
