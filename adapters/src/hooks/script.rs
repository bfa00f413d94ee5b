//! Quotes the path variables in a hook's command, so that each path stays one shell word.
//!
//! Other programs paste paths into the command, so plugins seldom quote them. Here a path is pasted
//! only if no shell could misread it. Any other stays in its variable, which is quoted.

use std::{collections::BTreeMap, ffi::OsStr, path::MAIN_SEPARATOR_STR};

/// What encloses a position in a command: quotes of either kind, or parentheses.
#[derive(Clone, Copy, PartialEq)]
enum ShellContext {
    Single,
    Double,
    Parentheses,
}

/// `path_variables` are the variables that hold paths. `settings` has the variable for each setting's
/// placeholder. The command must run with all of them set.
pub fn prepare(
    command: &str,
    path_variables: &[(&str, &OsStr)],
    settings: &BTreeMap<String, String>,
) -> String {
    let command =
        command.replace("${/}", MAIN_SEPARATOR_STR).replace("${pathSeparator}", MAIN_SEPARATOR_STR);
    let mut script = String::new();
    let mut open = Vec::new();
    let mut rest = command.as_str();
    while let Some(next) = rest.chars().next() {
        let inside = open.last().copied();
        if let Some((written, name, path)) = leading_variable(rest, path_variables) {
            let reference = if cfg!(windows) { &format!("%{name}%") } else { written };
            match (shell_safe(path), inside) {
                (Some(path), _) if written.ends_with('}') => script.push_str(path),
                (_, Some(ShellContext::Single | ShellContext::Double)) => {
                    script.push_str(reference)
                }
                _ => script.extend(["\"", reference, "\""]),
            }
            rest = &rest[written.len()..];
            continue;
        }
        // A setting's value is never pasted, since it may be a secret or look like code.
        if let Some((placeholder, after)) =
            rest.strip_prefix("${").and_then(|it| it.split_once('}'))
            && let Some(name) = settings.get(placeholder)
        {
            let reference =
                if cfg!(windows) { format!("%{name}%") } else { format!("${{{name}}}") };
            script += &match inside {
                Some(ShellContext::Single) => format!("'\"{reference}\"'"),
                Some(ShellContext::Double) => reference,
                _ => format!("\"{reference}\""),
            };
            rest = after;
            continue;
        }
        let mut length = next.len_utf8();
        match (next, inside) {
            ('\'', Some(ShellContext::Single))
            | ('"', Some(ShellContext::Double))
            | (')', Some(ShellContext::Parentheses)) => {
                open.pop();
            }
            (_, Some(ShellContext::Single)) => {}
            ('\\', _) if cfg!(unix) => length += rest[1..].chars().next().map_or(0, char::len_utf8),
            ('(', Some(ShellContext::Double)) if script.ends_with('$') => {
                open.push(ShellContext::Parentheses)
            }
            (_, Some(ShellContext::Double)) => {}
            ('\'', _) if cfg!(unix) => open.push(ShellContext::Single),
            ('"', _) => open.push(ShellContext::Double),
            ('(', _) => open.push(ShellContext::Parentheses),
            _ => {}
        }
        script.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    script
}

/// The `${NAME}` or `$NAME` that `text` starts with, its name and its path.
fn leading_variable<'a>(
    text: &'a str,
    path_variables: &[(&'a str, &'a OsStr)],
) -> Option<(&'a str, &'a str, &'a OsStr)> {
    let after = text.strip_prefix('$')?;
    let continues = |c: char| c.is_ascii_alphanumeric() || c == '_';
    path_variables.iter().find_map(|&(name, path)| {
        let rest = match after.strip_prefix('{') {
            Some(braced) => braced.strip_prefix(name)?.strip_prefix('}')?,
            None => after.strip_prefix(name).filter(|rest| !rest.starts_with(continues))?,
        };
        Some((&text[..text.len() - rest.len()], name, path))
    })
}

fn shell_safe(path: &OsStr) -> Option<&str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    path.to_str().filter(|path| path.chars().all(is_plain))
}
