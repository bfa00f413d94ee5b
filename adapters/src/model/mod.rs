//! Model providers. Each API has its own encoder and decoder, and all share [`http`] and [`json`].

mod anthropic;
mod chat;
mod echo;
mod extra_body;
mod http;
mod json;
mod openai;
mod openai_usage;
mod output_format;
mod part;
mod provider;
mod rebuild;
mod recipe;
mod responses;
mod think_tags;
mod thinking;
mod tool_changes;
mod vendors;
mod window_cache;
mod window_lookup;
mod wire_options;

pub use anthropic::Anthropic;
pub use echo::Echo;
pub use openai::{OpenAi, OpenAiApi};
pub use rebuild::encode_by_recipe;
pub use thinking::Thinking;

/// The parts that read a streamed answer, for the property tests and the fuzzer.
pub mod streams {
    pub use super::{
        anthropic::frames::MessagesDecoder,
        chat::frames::ChatDecoder,
        http::{Endpoint, FrameDecoder, ProviderError, SseParser, StreamProgress},
        responses::frames::ResponsesDecoder,
        think_tags::ThinkTagDecoder,
    };
}
