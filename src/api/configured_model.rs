use std::sync::Arc;

use futures_util::future::BoxFuture;
use onbook_actors::ports::{DeltaStream, Model, ModelOptions, Request};
use onbook_protocol::{Error, ModelSettings, Price, Result};

/// Any model, with a context window, settings, a price and fallbacks of its own.
///
/// ```
/// use onbook::{ConfiguredModel, Effort, ModelSettings, OpenAi};
///
/// let model = ConfiguredModel::new(OpenAi::new("large"))
///     .context_window(1_000_000)
///     .settings(ModelSettings::default().effort(Effort::Low))
///     .fallback(OpenAi::new("small"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct ConfiguredModel {
    model: Arc<dyn Model>,
    options: ModelOptions,
}

impl ConfiguredModel {
    /// The model as it is.
    pub fn new(model: impl Model) -> Self {
        Self { options: model.options().clone(), model: Arc::new(model) }
    }

    /// Sets its context window in tokens, whatever its server states.
    pub fn context_window(mut self, tokens: u64) -> Self {
        self.options.context_window = Some(tokens);
        self
    }

    /// Sets how it answers, unless a profile, a session or a turn says otherwise.
    pub fn settings(mut self, settings: ModelSettings) -> Self {
        self.options.settings = settings.over(self.options.settings);
        self
    }

    /// Sets what its tokens cost, so that the usage of its requests has a cost.
    pub fn price(mut self, price: Price) -> Self {
        self.options.price = Some(price);
        self
    }

    /// Adds a model that takes over after two failed attempts, or at once if a second could not help.
    /// It need not be one that the tenant's sessions can choose.
    pub fn fallback(mut self, model: impl Model) -> Self {
        self.options.fallbacks.push(Arc::new(model));
        self
    }
}

impl Model for ConfiguredModel {
    fn name(&self) -> &str {
        self.model.name()
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        self.model.stream(request)
    }

    fn body(&self, request: Request<'_>) -> Option<String> {
        self.model.body(request)
    }

    fn recipe(&self) -> String {
        self.model.recipe()
    }

    fn options(&self) -> &ModelOptions {
        &self.options
    }

    fn check_settings(&self, settings: &ModelSettings) -> Result<(), String> {
        self.model.check_settings(settings)
    }

    fn stated_window(&self) -> BoxFuture<'_, Option<u64>> {
        self.model.stated_window()
    }

    fn endpoint_id(&self) -> Option<u64> {
        self.model.endpoint_id()
    }
}

/// Checks the window and the settings of a model and of its fallbacks.
pub(super) fn check_model(model: &dyn Model) -> Result<()> {
    let fallbacks = model.options().fallbacks.iter().map(Arc::as_ref);
    for model in [model].into_iter().chain(fallbacks) {
        let ModelOptions { context_window, settings, .. } = model.options();
        let checked = match context_window {
            Some(0) => Err("context_window is 0; give its size in tokens".to_owned()),
            _ => model.check_settings(settings),
        };
        let checked = settings.validate().and(checked.map_err(Error::invalid));
        checked.map_err(|error| error.context(format_args!("model {}", model.name())))?;
    }
    Ok(())
}
