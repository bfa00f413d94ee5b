//! Running a server for many tenants: operators' tokens, reloads, and commands that tell the truth.

mod commands;
mod reloading;
mod tokens;
