//! Encodes a past request again, from the recipe that was stored with it.

use onbook_actors::ports::Request;

use super::recipe::EncodingSettings;

/// The request body that a built-in model with this name and recipe sends. The model need not be
/// configured. `None` if no built-in provider wrote the recipe, or if the model had extra fields.
pub fn encode_by_recipe(name: &str, recipe: &str, request: Request<'_>) -> Option<String> {
    Some(EncodingSettings::from_stored(name, recipe)?.encode(name, &request))
}
