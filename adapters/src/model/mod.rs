//! Model providers. Each has its own wire format, and all share [`http`] and [`json`].

mod anthropic;
mod echo;
mod http;
mod json;
mod openai;
mod part;
mod rebuild;
mod recipe;
mod thinking;

pub use anthropic::Anthropic;
pub use echo::Echo;
pub use openai::{OpenAi, OpenAiApi};
pub use rebuild::encode_by_recipe;
pub use thinking::Thinking;

/// The parts that read a streamed answer, for the property tests and the fuzzer.
pub mod streams {
    pub use super::{
        anthropic::frames::MessagesDecoder,
        http::{Endpoint, FrameDecoder, ProviderError, SseParser, StreamProgress},
        openai::frames::ChatDecoder,
    };
}
