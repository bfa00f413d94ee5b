//! The flags that apply to each turn of a run.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use onbook::{Effort, Error, ModelSettings, Prompt, Result, internal::check_output_schema};
use serde_json::Value;

use super::permission::PermissionMode;
use crate::{builder_ext::BuilderExt, input::read_text_file};

/// A schema's own limit is on its compact form, and a file may be indented.
const MAX_SCHEMA_FILE_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct TurnArgs {
    /// Print only an answer that fits the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// The sampling temperature
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true, value_parser = temperature)]
    temperature: Option<f64>,
    /// How hard the model reasons
    #[arg(long, value_name = "LEVEL", value_parser = efforts())]
    effort: Option<Effort>,
    /// The cap on each answer
    #[arg(long, value_name = "TOKENS")]
    max_output_tokens: Option<NonZeroU64>,
    /// The most model requests in a turn
    #[arg(long, value_name = "STEPS")]
    max_steps: Option<NonZeroUsize>,
}

/// How each turn is run.
pub struct TurnOptions {
    pub permissions: PermissionMode,
    pub output_schema: Option<Value>,
    settings: ModelSettings,
}

impl TurnOptions {
    /// Fails if the schema cannot be read or is not valid.
    pub fn new(args: &TurnArgs, permissions: PermissionMode) -> Result<Self> {
        let mut settings = ModelSettings::default();
        settings.temperature = args.temperature;
        settings.effort = args.effort;
        settings.max_output_tokens = args.max_output_tokens.map(NonZeroU64::get);
        settings.max_steps = args.max_steps.map(NonZeroUsize::get);
        let output_schema = args.output_schema.as_deref().map(read_schema).transpose()?;
        Ok(Self { permissions, output_schema, settings })
    }

    pub fn prompt(&self, text: &str) -> Prompt {
        Prompt::new(text)
            .settings(self.settings)
            .set_if_some(self.output_schema.clone(), Prompt::output_schema)
    }
}

fn temperature(text: &str) -> Result<f64> {
    let number = text.parse().map_err(|_| Error::invalid("give a number, such as 0.2"))?;
    ModelSettings::default().temperature(number).validate()?;
    Ok(number)
}

fn efforts() -> impl TypedValueParser<Value = Effort> {
    let names = Effort::ALL.iter().map(|effort| effort.as_str());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Effort>())
}

fn read_schema(path: &Path) -> Result<Value> {
    let flag = format!("--output-schema {}", path.display());
    let text = read_text_file(path, MAX_SCHEMA_FILE_BYTES)
        .map_err(|problem| Error::invalid(format!("{flag} {problem}")))?;
    let schema = serde_json::from_str(&text)
        .map_err(|error| Error::invalid(format!("{flag} is not JSON: {error}")))?;
    check_output_schema(&schema).map_err(|error| error.context(flag))?;
    Ok(schema)
}
