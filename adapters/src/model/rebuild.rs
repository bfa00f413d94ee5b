//! Encodes a past request again, from the recipe that was stored with it.

use onbook_actors::ports::Request;

use super::{anthropic, openai, recipe::Recipe};

/// The request body that a built-in model with this name and recipe sends. The model need not be
/// configured. `None` if no built-in provider wrote the recipe.
pub fn encode_by_recipe(name: &str, recipe: &str, request: Request<'_>) -> Option<String> {
    Some(match Recipe::from_stored(name, recipe)? {
        Recipe::Chat(recipe) => openai::encode(&recipe, name, &request),
        Recipe::Messages(recipe) => anthropic::encode(&recipe, name, &request),
    })
}
