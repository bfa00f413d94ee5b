//! The command line.

use std::env;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, parser::ValueSource};

use crate::{commands::Command, global::GlobalOptions};

/// Durable LLM agent sessions that follow their plugins and their mode.
#[derive(Parser)]
#[command(name = "onbook", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: GlobalOptions,
}

impl Cli {
    /// Parses the command line, or exits. An empty environment variable counts as unset.
    pub fn parse_or_exit() -> Self {
        let is_blank =
            |arg: &Arg| arg.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty());
        let command =
            Self::definition().mut_args(|arg| if is_blank(&arg) { arg.env(None) } else { arg });
        let matches = command.get_matches();
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        cli.global.is_tenant_named =
            matches.value_source("tenant") != Some(ValueSource::DefaultValue);
        cli
    }

    /// The definition of the whole command line, with examples in each command's help.
    pub fn definition() -> clap::Command {
        crate::examples::add_to_help(Self::command(), "onbook")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::EXAMPLES;

    #[test]
    fn every_example_parses() {
        for line in EXAMPLES {
            let words = shlex::split(line).expect(line).into_iter().take_while(|word| word != ">");
            let matches = Cli::definition().try_get_matches_from(words);
            if let Err(error) = matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
                panic!("{line}: {error}");
            }
        }
    }

    #[test]
    fn the_help_of_every_command_has_an_example_of_it() {
        let mut commands = vec![(Cli::definition(), "onbook".to_owned())];
        while let Some((mut command, path)) = commands.pop() {
            for subcommand in command.get_subcommands() {
                commands.push((subcommand.clone(), format!("{path} {}", subcommand.get_name())));
            }
            let help = command.render_help().to_string();
            assert!(help.contains(&format!("Examples:\n  {path}")), "{path} has no example");
        }
    }
}
