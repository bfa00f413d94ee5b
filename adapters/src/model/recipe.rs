//! A model's recipe: the settings that, together with a request, decide the bytes that are sent.
//!
//! The recipe is stored with each request, so that the inspector can rebuild the body later. Its
//! stored form is `ENCODER CAP OPTION MODEL`, with single spaces. An unset number is empty, and
//! `MODEL` is left out if the model's name implies it.
//!
//! A change to what an encoder writes needs a new encoder name, so that an old request is never
//! shown with bytes that it did not have.

use onbook_protocol::Text;

use super::thinking::Thinking;

const CHAT_ENCODER: &str = "chat1";
const MESSAGES_ENCODER: &str = "messages1";

#[derive(Debug, PartialEq)]
pub enum Recipe {
    Chat(ChatRecipe),
    Messages(MessagesRecipe),
}

/// The settings of a model behind the Chat Completions API.
#[derive(Debug, PartialEq)]
pub struct ChatRecipe {
    /// The server's name for the model.
    pub model: Text,
    pub max_output_tokens: Option<u64>,
    /// Whether the server is OpenAI's own, which has another name for the output cap.
    pub is_openai: bool,
}

/// The settings of a model behind the Messages API.
#[derive(Debug, PartialEq)]
pub struct MessagesRecipe {
    /// The server's name for the model.
    pub model: Text,
    pub max_output_tokens: u64,
    pub thinking: Option<Thinking>,
}

impl Recipe {
    /// The stored form, for the model that sessions call `name`.
    pub fn to_stored(&self, name: &str) -> String {
        let (encoder, cap, option, model) = match self {
            Self::Chat(chat) => {
                (CHAT_ENCODER, chat.max_output_tokens, chat.is_openai.then_some(1), &chat.model)
            }
            Self::Messages(messages) => {
                let thinking = match messages.thinking {
                    None => None,
                    Some(Thinking::Adaptive) => Some(0),
                    // 0 means adaptive. Budgets of 0 and 1 give the same request.
                    Some(Thinking::Budget(tokens)) => Some(tokens.max(1)),
                };
                (MESSAGES_ENCODER, Some(messages.max_output_tokens), thinking, &messages.model)
            }
        };
        let word = |number: Option<u64>| number.map(|it| it.to_string()).unwrap_or_default();
        let settings = format!("{encoder} {} {}", word(cap), word(option));
        if model.as_str() == implied_model(name) {
            settings.trim_end().to_owned()
        } else {
            format!("{settings} {model}")
        }
    }

    /// The inverse of [`to_stored`](Self::to_stored). `None` for the recipe of a host's own model.
    pub fn from_stored(name: &str, stored: &str) -> Option<Self> {
        let mut words = stored.splitn(4, ' ');
        let encoder = words.next()?;
        let cap: Option<u64> = words.next().and_then(|word| word.parse().ok());
        let option: Option<u64> = words.next().and_then(|word| word.parse().ok());
        let model = Text::from(words.next().unwrap_or(implied_model(name)));
        match encoder {
            CHAT_ENCODER => {
                let is_openai = option.is_some();
                Some(Self::Chat(ChatRecipe { model, max_output_tokens: cap, is_openai }))
            }
            MESSAGES_ENCODER => {
                let thinking = match option {
                    None => None,
                    Some(0) => Some(Thinking::Adaptive),
                    Some(tokens) => Some(Thinking::Budget(tokens)),
                };
                Some(Self::Messages(MessagesRecipe { model, max_output_tokens: cap?, thinking }))
            }
            _ => None,
        }
    }
}

/// The `MODEL` of a name such as `PROVIDER/MODEL`.
fn implied_model(name: &str) -> &str {
    name.split_once('/').map_or(name, |(_, model)| model)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chat(model: &str, max_output_tokens: Option<u64>, is_openai: bool) -> Recipe {
        Recipe::Chat(ChatRecipe { model: model.into(), max_output_tokens, is_openai })
    }

    fn messages(model: &str, thinking: Option<Thinking>) -> Recipe {
        Recipe::Messages(MessagesRecipe { model: model.into(), max_output_tokens: 900, thinking })
    }

    #[test]
    fn recipes_keep_their_stored_form() {
        let cases = [
            ("openai/m", chat("m", None, false), "chat1"),
            ("m", chat("m", Some(50), false), "chat1 50"),
            ("openai/m", chat("m", None, true), "chat1  1"),
            ("local/org/m", chat("org/m", Some(50), true), "chat1 50 1"),
            ("fast", chat("a b ", None, false), "chat1   a b "),
            ("fast", chat("", None, false), "chat1   "),
            ("anthropic/m", messages("m", None), "messages1 900"),
            ("anthropic/m", messages("m", Some(Thinking::Adaptive)), "messages1 900 0"),
            ("deep", messages("m", Some(Thinking::Budget(2048))), "messages1 900 2048 m"),
        ];
        for (name, recipe, stored) in cases {
            assert_eq!(recipe.to_stored(name), stored);
            assert_eq!(Recipe::from_stored(name, stored), Some(recipe));
        }
    }

    #[test]
    fn a_budget_of_zero_is_not_stored_as_adaptive() {
        assert_eq!(messages("m", Some(Thinking::Budget(0))).to_stored("m"), "messages1 900 1");
    }

    #[test]
    fn other_text_is_not_a_recipe() {
        for stored in ["", "v2", "chat2 50", "messages1", "messages1 many"] {
            assert_eq!(Recipe::from_stored("m", stored), None, "{stored:?}");
        }
    }
}
