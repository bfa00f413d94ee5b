//! Property checks for each parser. A target panics when an input violates its properties.

mod exports;
mod files;
mod fixtures;
mod frames;
mod mutation;
mod streams;
mod templates;

pub use mutation::mutate;

pub const NAMES: [&str; 10] = [
    "frames",
    "sse",
    "openai",
    "responses",
    "anthropic",
    "manifests",
    "front_matter",
    "templates",
    "imports",
    "exports",
];

pub struct Fuzzer {
    /// Valid inputs, from which the mutator builds others.
    pub samples: Vec<Vec<u8>>,
    pub check: Check,
}

/// Checks one input, and says whether the parser accepted it.
type Check = Box<dyn FnMut(&[u8]) -> bool + Send>;

impl Fuzzer {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "frames" => frames::fuzzer(),
            "sse" => streams::sse(),
            "openai" => streams::openai(),
            "responses" => streams::responses(),
            "anthropic" => streams::anthropic(),
            "manifests" => files::manifests(),
            "front_matter" => files::front_matter(),
            "templates" => templates::fuzzer(),
            "imports" => files::imports(),
            "exports" => exports::fuzzer(),
            _ => return None,
        })
    }

    fn new(
        samples: impl IntoIterator<Item = impl Into<Vec<u8>>>,
        check: impl FnMut(&[u8]) -> bool + Send + 'static,
    ) -> Self {
        Self { samples: samples.into_iter().map(Into::into).collect(), check: Box::new(check) }
    }
}
