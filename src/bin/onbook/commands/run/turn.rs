//! Shows one turn as it happens.

use std::io::{self, IsTerminal};

use onbook::{
    Event, InputAnswer, InputKind, Outcome, Prompt, Session, StopReason, Tenant, Turn, TurnId,
    Warning, WarningCode,
};

use super::{permission::PermissionReply, turn_options::TurnOptions};
use crate::{
    builder_ext::BuilderExt, commands::input::DEFAULT_ANSWERER, error::CliResult, output::Output,
};

#[derive(Clone, Copy)]
pub enum TurnSource<'a> {
    Prompt { text: &'a str, key: Option<&'a str> },
    Interrupted(TurnId),
}

impl TurnSource<'_> {
    async fn start(self, session: &Session, options: &TurnOptions) -> onbook::Result<Turn> {
        let (text, key) = match self {
            Self::Prompt { text, key } => (text, key),
            Self::Interrupted(turn) => return session.resume_turn(turn).await,
        };
        let prompt = |text| options.prompt(text).set_if_some(key, Prompt::key);
        match text.strip_prefix(' ').filter(|rest| rest.starts_with('/')) {
            Some(literal) => session.prompt(prompt(literal)).await,
            None => session.command(prompt(text)).await,
        }
    }
}

/// Runs a turn and streams its answer, unless the output or the answer is JSON. Ctrl-C cancels the turn.
pub async fn run(
    tenant: &Tenant,
    session: &Session,
    source: TurnSource<'_>,
    options: &TurnOptions,
    output: Output,
) -> CliResult<(Outcome, Vec<Warning>)> {
    let stop = tokio::signal::ctrl_c();
    let mut turn = source.start(session, options).await?;
    let show_next_retry = io::stderr().is_terminal();
    let mut printer = EventPrinter { output, mid_line: false, mid_answer: false, show_next_retry };
    let mut warnings = Vec::new();
    let mut cancelled = false;
    tokio::pin!(stop);
    loop {
        let event = tokio::select! {
            biased;
            signal = &mut stop, if !cancelled => {
                signal?;
                turn.cancel();
                cancelled = true;
                // The terminal has written ^C.
                printer.mid_line |= io::stdout().is_terminal() && !output.json;
                continue;
            }
            event = turn.next() => event,
        };
        match event {
            None => break,
            Some(Event::Permission(_)) if cancelled => {}
            Some(Event::Permission(permission)) => {
                match options.permissions.reply_to(&permission, output).await? {
                    PermissionReply::Answer(approval) => {
                        permission.answer(InputAnswer::from(approval).by(DEFAULT_ANSWERER));
                    }
                    PermissionReply::Unanswered => {}
                    PermissionReply::CancelTurn => {
                        turn.cancel();
                        cancelled = true;
                    }
                }
            }
            Some(Event::Input(input)) if input.kind == InputKind::Tool && !cancelled => {
                let answer = InputAnswer::error("The client that runs this tool is not connected.");
                tenant.inputs().answer(input.id(), answer.by(DEFAULT_ANSWERER)).await?;
            }
            Some(Event::Warning(warning)) if output.json => warnings.push(warning),
            Some(_) if output.json => {}
            // It has not been checked against the schema yet.
            Some(Event::Text(_)) if options.output_schema.is_some() => {}
            Some(event) => printer.show(event)?,
        }
    }
    printer.end_line()?;
    Ok((turn.finish().await?, warnings))
}

/// Prints a turn's events.
struct EventPrinter {
    output: Output,
    /// Whether the last text printed did not end in a newline.
    mid_line: bool,
    /// Whether text has been printed since the last model request ended.
    mid_answer: bool,
    /// Whether to show the next retry warning. The first retry is shown on a terminal, and so is
    /// any retry that discards printed text. If every retry fails, the error gives the cause.
    show_next_retry: bool,
}

impl EventPrinter {
    fn show(&mut self, event: Event) -> CliResult {
        match event {
            Event::Text(text) => {
                self.mid_line = !text.ends_with('\n');
                self.mid_answer = true;
                self.show_next_retry = true;
                self.output.text(&text)
            }
            Event::Usage(_) => {
                self.mid_answer = false;
                Ok(())
            }
            Event::Void if std::mem::take(&mut self.mid_answer) => {
                self.note("That attempt failed, so its text is void.")
            }
            Event::Warning(Warning { code: WarningCode::ModelRetry, .. })
                if !std::mem::take(&mut self.show_next_retry) =>
            {
                Ok(())
            }
            Event::Warning(Warning {
                code: WarningCode::PermissionUnanswered, message, ..
            }) => self.note(&format!("warning: {message}; --yes allows such calls")),
            Event::ToolCall(call) => self.note(&format!("* {}", call.preview.title)),
            Event::ToolEnded(end) if end.is_error => {
                self.note(&format!("  failed: {}", last_line(&end.text)))
            }
            Event::Mode(mode) => self.note(&format!("The mode is {mode}.")),
            Event::Warning(warning) => self.note(&format!("warning: {}", warning.message)),
            Event::Compacted => self.note("Older history was replaced by a summary."),
            Event::Ended(Ok(StopReason::MaxTokens)) => self.note("The model ran out of tokens."),
            Event::Ended(Ok(StopReason::MaxSteps)) => self.note("The turn ran out of steps."),
            Event::Ended(Ok(StopReason::Refusal)) => self.note("The model refused."),
            _ => Ok(()),
        }
    }

    fn note(&mut self, note: &str) -> CliResult {
        self.end_line()?;
        self.output.note(note);
        Ok(())
    }

    fn end_line(&mut self) -> CliResult {
        if std::mem::take(&mut self.mid_line) { self.output.raw("\n") } else { Ok(()) }
    }
}

/// The last line of a tool's output, which holds a command's exit status or the reason for a
/// refusal.
fn last_line(text: &str) -> String {
    text.trim_end().lines().next_back().unwrap_or_default().chars().take(200).collect()
}
