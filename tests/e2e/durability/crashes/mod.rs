//! The built program on SQLite, killed and on a failing disk.

mod admin;
mod campaign;
mod connection;
pub mod disk;
mod expected_state;
mod harness;
mod model;
mod outages;
mod serving;
mod user;
