//! The streams of stock web chat clients: the AI SDK's and AG-UI.
//!
//! Both clients send their whole history each time. Only the new message and the answers to open inputs
//! are taken from it. `chat` acts on those, `answer` turns a turn's stored and live events into one
//! sequence of parts, and `ai_sdk` and `ag_ui` write the parts in their own formats.

pub mod ag_ui;
pub mod ai_sdk;
mod answer;
mod chat;
mod content;
mod history;
