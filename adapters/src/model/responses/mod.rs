//! OpenAI's Responses API. Nothing is stored at the server, so each request has the whole history.

pub mod body;
pub mod frames;
mod seal;
