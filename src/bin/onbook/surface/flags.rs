//! The commands, their arguments, and the values and variables that those take.

use clap::{Arg, ArgAction, Command, CommandFactory};

use super::snapshot::Facts;
use crate::args::Cli;

pub fn facts() -> Facts {
    let mut facts = Facts::new();
    add_command(&mut facts, "onbook", &Cli::command());
    facts
}

fn add_command(facts: &mut Facts, line: &str, command: &Command) {
    let is_visible = |arg: &&Arg| !arg.is_hide_set();
    let required = command.get_arguments().filter(|arg| arg.is_required_set()).count();
    facts.insert(format!("{line} needs {required} arguments"));
    for (position, arg) in (1..).zip(command.get_positionals().filter(is_visible)) {
        add_argument(facts, &format!("{line} ${position}"), arg);
    }
    for arg in command.get_arguments().filter(is_visible) {
        let long = arg.get_long().map(|name| format!("--{name}"));
        for flag in long.into_iter().chain(arg.get_short().map(|letter| format!("-{letter}"))) {
            add_argument(facts, &format!("{line} {flag}"), arg);
        }
    }
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        add_command(facts, &format!("{line} {}", subcommand.get_name()), subcommand);
    }
}

fn add_argument(facts: &mut Facts, line: &str, arg: &Arg) {
    if let Some(name) = arg.get_env() {
        facts.insert(format!("{line} reads {}", name.display()));
    }
    if arg.is_global_set() {
        facts.insert(format!("{line} is global"));
    }
    if !arg.get_action().takes_values() {
        facts.insert(line.to_owned());
        return;
    }
    facts.insert(format!("{line} takes a value"));
    let values = arg.get_possible_values().into_iter().filter(|value| !value.is_hide_set());
    for value in values {
        facts.extend(value.get_name_and_aliases().map(|name| format!("{line} takes {name}")));
    }
    if matches!(arg.get_action(), ArgAction::Append) {
        facts.insert(format!("{line} repeats"));
    }
    if let Some(delimiter) = arg.get_value_delimiter() {
        facts.insert(format!("{line} splits at {delimiter}"));
    }
    let defaults = arg.get_default_values().iter();
    facts.extend(defaults.map(|value| format!("{line} defaults to {}", value.display())));
}
