//! OpenAI's Chat Completions API, which many other servers speak too.

mod answer;
pub mod body;
mod calls;
mod content;
pub mod frames;
mod reasoning_details;
pub mod seal;
