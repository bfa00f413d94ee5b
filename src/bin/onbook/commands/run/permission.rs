//! Answers a tool call's request for permission.

use std::io::{self, IsTerminal};

use onbook::{Approval, Diff, Permission};

use super::editor::{EditorInput, LineEditor};
use crate::{error::CliResult, output::Output};

/// How requests for permission are answered.
#[derive(Clone, Copy, PartialEq)]
pub enum PermissionMode {
    /// `--yes` was given.
    AllowAll,
    /// Ask the user on the terminal.
    Ask,
    /// There is no terminal to ask on.
    NoTerminal,
}

/// The response to one request for permission.
pub enum PermissionReply {
    Answer(Approval),
    /// Leave the request unanswered. The session then refuses the call, with a warning.
    Unanswered,
    /// The user pressed Ctrl-C or Ctrl-D.
    CancelTurn,
}

impl PermissionMode {
    pub fn new(yes: bool) -> Self {
        if yes {
            Self::AllowAll
        } else if io::stdin().is_terminal() && io::stderr().is_terminal() {
            Self::Ask
        } else {
            Self::NoTerminal
        }
    }

    pub async fn reply_to(
        self,
        permission: &Permission,
        output: Output,
    ) -> CliResult<PermissionReply> {
        match self {
            Self::AllowAll => Ok(PermissionReply::Answer(Approval::AllowOnce)),
            Self::Ask => ask(permission, output).await,
            Self::NoTerminal => Ok(PermissionReply::Unanswered),
        }
    }
}

/// Asks on the terminal. The call is shown in full first, because its title may be truncated.
async fn ask(permission: &Permission, output: Output) -> CliResult<PermissionReply> {
    let call = permission.call();
    match (&call.preview.diff, &call.preview.detail) {
        (Some(diff), _) => output.note(format_args!("  {:?}\n{}", diff.path, format_diff(diff))),
        (None, Some(detail)) => output.note(detail),
        (None, None) => output.note(format_args!("  {}", call.arguments)),
    }
    let offers_always = permission.choices().contains(&Approval::AllowAlways);
    let always = if offers_always { ", [a]lways in this session" } else { "" };
    let editor = LineEditor::for_questions()?;
    loop {
        let label = format!("Allow {}? [y]es{always}, [n]o: ", call.name);
        let EditorInput::Line(line) = editor.read(label, String::new()).await? else {
            return Ok(PermissionReply::CancelTurn);
        };
        return Ok(PermissionReply::Answer(match line.trim().to_lowercase().as_str() {
            "y" | "yes" => Approval::AllowOnce,
            "a" | "always" if offers_always => Approval::AllowAlways,
            "n" | "no" => Approval::Reject,
            _ => continue,
        }));
    }
}

fn format_diff(diff: &Diff) -> String {
    let old = diff.old.iter().flat_map(|old| old.lines()).map(|line| format!("  - {line}"));
    old.chain(diff.new.lines().map(|line| format!("  + {line}"))).collect::<Vec<_>>().join("\n")
}
