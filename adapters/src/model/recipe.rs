//! A model's recipe: the settings that, together with a request, decide the bytes that are sent.
//!
//! The recipe is stored with each request, so that the inspector can rebuild the body later. Its
//! stored form is `ENCODER CAP OPTIONS MODEL`, with single spaces. An unset word is empty, and
//! `MODEL` is left out if the model's name implies it. `OPTIONS` is the letters of the
//! [`WireOptions`], a number for the thinking setting, and `#` with a hash of any extra fields.
//!
//! A change to what an encoder writes needs a new encoder name or option, so that an old request is
//! never shown with bytes that it did not have.

use onbook_actors::ports::Request;
use onbook_protocol::Text;

use super::{
    anthropic, chat,
    extra_body::ExtraBody,
    responses,
    thinking::Thinking,
    wire_options::{WireOption, WireOptions},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoder {
    /// Release 1's. The model's cap is also a limit on the request's.
    Chat1,
    /// Release 1's, likewise.
    Messages1,
    Chat2,
    Messages2,
    Responses1,
}

const ENCODER_NAMES: [(Encoder, &str); 5] = [
    (Encoder::Chat1, "chat1"),
    (Encoder::Messages1, "messages1"),
    (Encoder::Chat2, "chat2"),
    (Encoder::Messages2, "messages2"),
    (Encoder::Responses1, "responses1"),
];

/// A model's recipe, parsed.
#[derive(Debug, PartialEq)]
pub struct EncodingSettings {
    pub encoder: Encoder,
    /// The server's name for the model.
    pub model: Text,
    /// The cap for a request that has none.
    pub max_output_tokens: Option<u64>,
    pub options: WireOptions,
    pub thinking: Option<Thinking>,
    pub extra_body: ExtraBody,
}

impl EncodingSettings {
    /// The body of `request`, for the model that sessions call `name`.
    pub fn encode(&self, name: &str, request: &Request<'_>) -> String {
        match self.encoder {
            Encoder::Chat1 | Encoder::Chat2 => chat::body::encode(self, name, request),
            Encoder::Messages1 | Encoder::Messages2 => anthropic::body::encode(self, name, request),
            Encoder::Responses1 => responses::body::encode(self, name, request),
        }
    }

    pub fn cap(&self, request: &Request<'_>) -> Option<u64> {
        match self.encoder {
            Encoder::Chat1 | Encoder::Messages1 => {
                self.max_output_tokens.into_iter().chain(request.max_output_tokens).min()
            }
            _ => request.max_output_tokens.or(self.max_output_tokens),
        }
    }

    /// The stored form, for the model that sessions call `name`.
    pub fn to_stored(&self, name: &str) -> String {
        let encoder = ENCODER_NAMES.iter().find(|(encoder, _)| *encoder == self.encoder);
        let encoder = encoder.map_or("", |(_, name)| name);
        let cap = self.max_output_tokens.map(|cap| cap.to_string()).unwrap_or_default();
        let mut options = self.options.to_letters();
        match self.thinking {
            None => {}
            Some(Thinking::Adaptive) => options.push('0'),
            // 0 means adaptive. Budgets of 0 and 1 give the same request.
            Some(Thinking::Budget(tokens)) => options += &tokens.max(1).to_string(),
        }
        if let Some(digest) = self.extra_body.digest() {
            options.extend(["#", digest]);
        }
        let settings = format!("{encoder} {cap} {options}");
        if self.model.as_str() == implied_model(name) {
            settings.trim_end().to_owned()
        } else {
            format!("{settings} {}", self.model)
        }
    }

    /// The inverse of [`to_stored`](Self::to_stored). `None` for the recipe of a host's own model,
    /// and for one with extra fields, since those are not stored.
    pub fn from_stored(name: &str, stored: &str) -> Option<Self> {
        let mut words = stored.splitn(4, ' ');
        let encoder = encoder_named(words.next()?)?;
        let max_output_tokens = number(words.next().unwrap_or_default())?;
        let (mut options, rest) = WireOptions::from_letters(words.next().unwrap_or_default());
        let mut thinking = number(rest)?.map(|tokens| match tokens {
            0 => Thinking::Adaptive,
            tokens => Thinking::Budget(tokens),
        });
        if encoder == Encoder::Chat1 {
            options.set(WireOption::MaxCompletionTokens, thinking.take().is_some());
        }
        let model = Text::from(words.next().unwrap_or(implied_model(name)));
        let extra_body = ExtraBody::default();
        Some(Self { encoder, model, max_output_tokens, options, thinking, extra_body })
    }

    /// The options in a stored recipe, if it is for this encoder.
    pub fn stored_options(encoder: Encoder, stored: &str) -> Option<WireOptions> {
        let mut words = stored.split(' ');
        let is_same = encoder_named(words.next()?)? == encoder;
        is_same.then(|| WireOptions::from_letters(words.nth(1).unwrap_or_default()).0)
    }
}

fn encoder_named(name: &str) -> Option<Encoder> {
    ENCODER_NAMES.iter().find(|(_, known)| *known == name).map(|(encoder, _)| *encoder)
}

/// `Some(None)` for an empty word, and `None` for one that is not a number.
fn number(word: &str) -> Option<Option<u64>> {
    if word.is_empty() { Some(None) } else { word.parse().ok().map(Some) }
}

/// The `MODEL` of a name such as `PROVIDER/MODEL`.
fn implied_model(name: &str) -> &str {
    name.split_once('/').map_or(name, |(_, model)| model)
}

#[cfg(test)]
mod tests {
    use super::{Encoder::*, WireOption::*, *};

    fn recipe(
        encoder: Encoder,
        model: &str,
        cap: Option<u64>,
        options: &[WireOption],
    ) -> EncodingSettings {
        EncodingSettings {
            encoder,
            model: model.into(),
            max_output_tokens: cap,
            options: WireOptions::of(options),
            thinking: None,
            extra_body: ExtraBody::default(),
        }
    }

    fn thinking(encoder: Encoder, thinking: Thinking, options: &[WireOption]) -> EncodingSettings {
        EncodingSettings { thinking: Some(thinking), ..recipe(encoder, "m", Some(900), options) }
    }

    #[test]
    fn recipes_keep_their_stored_form() {
        let all = [AlternatingRoles, CacheMarkers, ReasoningContent, ThoughtSignatures];
        let cases = [
            ("openai/m", recipe(Chat2, "m", None, &[]), "chat2"),
            ("local/org/m", recipe(Chat2, "org/m", Some(50), &all), "chat2 50 amrs"),
            ("m", recipe(Chat2, "m", None, &[MaxCompletionTokens, NoStreamOptions]), "chat2  cu"),
            ("fast", recipe(Chat2, "a b ", None, &[]), "chat2   a b "),
            ("fast", recipe(Chat2, "", None, &[]), "chat2   "),
            ("m", recipe(Responses1, "m", None, &[NoEncryptedReasoning]), "responses1  e"),
            ("m", thinking(Messages2, Thinking::Adaptive, &[NativeUpdates]), "messages2 900 n0"),
            ("deep", thinking(Messages2, Thinking::Budget(2048), &[]), "messages2 900 2048 m"),
        ];
        for (name, recipe, stored) in cases {
            assert_eq!(recipe.to_stored(name), stored);
            assert_eq!(
                EncodingSettings::stored_options(recipe.encoder, stored),
                Some(recipe.options)
            );
            assert_eq!(EncodingSettings::from_stored(name, stored), Some(recipe));
        }
    }

    #[test]
    fn the_recipes_of_release_1_are_still_read() {
        let cases = [
            ("chat1", recipe(Chat1, "m", None, &[])),
            ("chat1 50 1", recipe(Chat1, "m", Some(50), &[MaxCompletionTokens])),
            ("chat1   a b ", recipe(Chat1, "a b ", None, &[])),
            ("messages1 900", recipe(Messages1, "m", Some(900), &[])),
            ("messages1 900 0", thinking(Messages1, Thinking::Adaptive, &[])),
            ("messages1 900 2048", thinking(Messages1, Thinking::Budget(2048), &[])),
        ];
        for (stored, recipe) in cases {
            assert_eq!(EncodingSettings::from_stored("x/m", stored), Some(recipe));
        }
    }

    #[test]
    fn a_budget_of_zero_is_not_stored_as_adaptive() {
        assert_eq!(thinking(Messages2, Thinking::Budget(0), &[]).to_stored("m"), "messages2 900 1");
    }

    #[test]
    fn other_text_is_not_a_recipe() {
        for stored in ["", "v2", "chat3 50", "messages1 many", "chat2  m#0123456789ab"] {
            assert_eq!(EncodingSettings::from_stored("m", stored), None, "{stored:?}");
        }
    }
}
