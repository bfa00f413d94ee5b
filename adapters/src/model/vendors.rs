//! How each vendor's server differs from the others. The encoders know no vendor.
//!
//! What shows in a response, such as the shape of its usage, is read from any server and is not
//! listed here.

use onbook_protocol::{Effort, Error, Result};
use reqwest::Url;

use super::{
    openai::OpenAiApi,
    window_lookup::WindowRoute,
    wire_options::{WireOption, WireOption::*, WireOptions},
};

#[derive(Debug)]
pub struct Vendor {
    pub name: &'static str,
    /// Its hosts, each with its subdomains.
    domains: &'static [&'static str],
    /// The API that [`OpenAi`](super::OpenAi) speaks to it.
    api: OpenAiApi,
    /// Base URLs with this in their path have only Chat Completions.
    chat_only_path: Option<&'static str>,
    /// How requests for Chat Completions are encoded.
    pub chat_options: WireOptions,
    /// The levels of effort that it takes, if those are fewer than its API has.
    pub efforts: Option<&'static [Effort]>,
    pub takes_temperature: bool,
    /// The lowest cap that its Responses API takes.
    pub min_responses_cap: u64,
    /// Where it may state a model's context window, in the order to ask.
    pub window_routes: &'static [WindowRoute],
}

/// Any server that is not listed.
const GENERIC: Vendor = Vendor {
    name: "generic",
    domains: &[],
    api: OpenAiApi::ChatCompletions,
    chat_only_path: None,
    chat_options: WireOptions::of(&[]),
    efforts: None,
    takes_temperature: true,
    min_responses_cap: 1,
    window_routes: &[
        WindowRoute::ModelList,
        WindowRoute::LlamaProps,
        WindowRoute::OllamaLoaded,
        WindowRoute::LmStudioLoaded,
    ],
};

const OPENAI: Vendor = Vendor {
    name: "openai",
    domains: &["api.openai.com"],
    api: OpenAiApi::Responses,
    chat_options: WireOptions::of(&[MaxCompletionTokens]),
    min_responses_cap: 16,
    window_routes: &[],
    ..GENERIC
};

const VENDORS: &[Vendor] = &[
    OPENAI,
    Vendor {
        name: "azure",
        domains: &["openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"],
        chat_only_path: Some("/deployments/"),
        ..OPENAI
    },
    Vendor {
        name: "anthropic",
        domains: &["api.anthropic.com"],
        takes_temperature: false,
        window_routes: &[WindowRoute::OneModel],
        ..GENERIC
    },
    Vendor {
        name: "openrouter",
        domains: &["openrouter.ai"],
        chat_options: WireOptions::of(&[CacheMarkers]),
        window_routes: &[WindowRoute::ModelList],
        ..GENERIC
    },
    Vendor {
        name: "gemini",
        domains: &["generativelanguage.googleapis.com"],
        chat_options: WireOptions::of(&[ThoughtSignatures]),
        window_routes: &[],
        ..GENERIC
    },
    Vendor {
        name: "xai",
        domains: &["api.x.ai"],
        window_routes: &[WindowRoute::ModelList],
        ..GENERIC
    },
    Vendor {
        name: "deepseek",
        domains: &["api.deepseek.com"],
        chat_options: WireOptions::of(&[ReasoningContent]),
        window_routes: &[WindowRoute::ModelList],
        ..GENERIC
    },
    Vendor {
        name: "mistral",
        domains: &["mistral.ai"],
        chat_options: WireOptions::of(&[AlternatingRoles, NoStreamOptions]),
        efforts: Some(&[Effort::None, Effort::Low, Effort::Medium, Effort::High, Effort::Max]),
        window_routes: &[WindowRoute::ModelList],
        ..GENERIC
    },
    Vendor {
        name: "moonshot",
        domains: &["api.moonshot.ai", "api.moonshot.cn"],
        window_routes: &[WindowRoute::ModelList],
        ..GENERIC
    },
    Vendor { name: "ollama", window_routes: &[WindowRoute::OllamaLoaded], ..GENERIC },
    GENERIC,
];

/// Words in a refusal, in lower case, and the option that avoids it. A gateway passes on its
/// vendor's words, so these work at any host.
pub const CHAT_ADAPTATIONS: &[(&str, WireOption)] = &[
    ("use 'max_completion_tokens' instead", MaxCompletionTokens), // OpenAI
    ("unexpected role 'user' after role", AlternatingRoles),      // Mistral
    ("roles must alternate", AlternatingRoles),                   // chat templates
    (r#"["body","stream_options"]"#, NoStreamOptions),            // Mistral
    ("argument supplied: stream_options", NoStreamOptions),       // Azure
    ("in the thinking mode must be passed back", ReasoningContent), // DeepSeek
    ("missing `reasoning_content`", ReasoningContent),            // DeepSeek
    ("reasoning_content is missing", ReasoningContent),           // Moonshot
    ("missing a thought_signature", ThoughtSignatures),           // Gemini
    ("missing a `thought_signature`", ThoughtSignatures),         // Gemini
];

pub const RESPONSES_ADAPTATIONS: &[(&str, WireOption)] =
    &[("encrypted content is not supported", NoEncryptedReasoning)];

impl Vendor {
    pub fn at(url: &Url) -> &'static Self {
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        let serves = |vendor: &&Self| {
            let mut subdomains = vendor.domains.iter().filter_map(|it| host.strip_suffix(it));
            subdomains.any(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
        };
        VENDORS.iter().find(serves).unwrap_or(&GENERIC)
    }

    pub fn named(name: &str) -> Result<&'static Self> {
        VENDORS.iter().find(|vendor| vendor.name == name).ok_or_else(|| {
            let names = Vec::from_iter(VENDORS.iter().map(|vendor| vendor.name)).join(", ");
            Error::invalid(format!("{} is no known vendor: use one of {names}", Error::quote(name)))
        })
    }

    /// Where to ask through the Messages API. An unknown server may be a gateway to Anthropic.
    pub fn messages_window_routes(&self) -> &'static [WindowRoute] {
        use WindowRoute::*;
        match self.name == GENERIC.name {
            true => &[OneModel, ModelList, LlamaProps, OllamaLoaded, LmStudioLoaded],
            false => self.window_routes,
        }
    }

    pub fn api_at(&self, url: &Url) -> OpenAiApi {
        match self.chat_only_path {
            Some(path) if url.path().contains(path) => OpenAiApi::ChatCompletions,
            _ => self.api,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vendor_is_known_by_its_host_and_its_subdomains() {
        let cases = [
            ("api.openai.com", "openai"),
            ("eu.api.openai.com.", "openai"),
            ("not-api.openai.com", "generic"),
            ("api.openai.com.example.com", "generic"),
            ("acme.services.ai.azure.com", "azure"),
            ("api.anthropic.com", "anthropic"),
            ("openrouter.ai", "openrouter"),
            ("generativelanguage.googleapis.com", "gemini"),
            ("api.deepseek.com", "deepseek"),
            ("codestral.mistral.ai", "mistral"),
            ("127.0.0.1", "generic"),
        ];
        for (host, name) in cases {
            let url = Url::parse(&format!("https://{host}/v1")).unwrap();
            assert_eq!(Vendor::at(&url).name, name, "{host}");
        }
    }
}
