//! The public Rust API, as code that is compiled and never run. It uses every item with its
//! signature, so removing or changing one is a compile error here. Add each new item.
//!
//! The text files in this folder are snapshots of the program's flags, configuration keys and
//! protocol. The tests in `src/bin/onbook/surface/` check those.

#![allow(dead_code, reason = "the code is only compiled")]

mod futures;
mod methods;
mod traits;
mod types;
