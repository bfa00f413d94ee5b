//! A conversation on a terminal.

use std::path::PathBuf;

use onbook::{CommandSummary, Origin, Session, StopReason, Tenant, internal::command_line_plugins};
use tokio::signal::ctrl_c;

use super::{
    editor::{EditorInput, LineEditor},
    turn::{self, TurnSource},
    turn_options::TurnOptions,
};
use crate::{
    commands::{plugin, session},
    error::{CliError, CliResult},
    output::Output,
};

const HELP: &str = "\
/plan            enter plan mode, or leave it
/mode [ID]       list the modes, or switch to one
/profile [NAME]  list the profiles, or switch to one
/reload          read the plugins, SYSTEM.md and the project's files again
/compact         replace older history with a summary
/undo            take back your last message, and the edits made since
/fork            go on in a copy of this session
/plugins         list the plugins
/help            show this
/quit            leave, as Ctrl-D does
Tab completes a command, and Ctrl-C stops an answer.
To send a line that starts with /, put a space before it.";

/// The state of an interactive conversation.
struct Chat<'a> {
    tenant: &'a Tenant,
    session: &'a mut Session,
    options: &'a TurnOptions,
    output: Output,
    /// The text that the next input line is prefilled with.
    draft: String,
}

/// Reads and handles lines until the user leaves. `history` is the file of input history. After
/// `/fork`, `session` is the copy.
pub async fn run(
    tenant: &Tenant,
    session: &mut Session,
    history: PathBuf,
    options: &TurnOptions,
    output: Output,
) -> CliResult {
    let commands = HELP.lines().filter(|line| line.starts_with('/'));
    let commands = commands.filter_map(|line| line.split(' ').next()).map(str::to_owned);
    let mode_commands = tenant.modes().into_iter().map(|mode| format!("/mode {}", mode.id));
    let plugin_commands =
        tenant.plugins().commands().await?.into_iter().map(|command| format!("/{}", command.name));
    let editor =
        LineEditor::new(history, commands.chain(mode_commands).chain(plugin_commands).collect())?;
    let mut chat = Chat { tenant, session, options, output, draft: String::new() };
    chat.print_banner().await?;

    let mut interrupted = false;
    loop {
        let mode = chat.session.summary().await?.mode;
        let label = if mode.is_default() { "> ".to_owned() } else { format!("{mode}> ") };
        let line = match editor.read(label, std::mem::take(&mut chat.draft)).await? {
            EditorInput::CtrlD => return Ok(()),
            EditorInput::Line(line) if matches!(line.trim_end(), "/quit" | "/exit") => {
                return Ok(());
            }
            EditorInput::Line(line) if line.trim().is_empty() => continue,
            EditorInput::Line(line) => line,
            EditorInput::CtrlC => {
                if std::mem::replace(&mut interrupted, true) {
                    output.note("To leave, press Ctrl-D or type /quit.");
                }
                continue;
            }
        };
        interrupted = false;
        editor.add_history(&line);
        match chat.handle_line(&line).await {
            Err(error @ CliError::Io(_)) => return Err(error),
            Err(error) => output.error(&error),
            Ok(()) => {}
        }
    }
}

impl Chat<'_> {
    async fn print_banner(&self) -> CliResult {
        let summary = self.session.summary().await?;
        let models = self.tenant.models();
        let chosen = models.iter().find(|name| Some(*name) == summary.model.as_ref());
        let model = chosen.or(models.first()).map_or("", String::as_str);
        let about = summary.title.map(|title| format!(" about {title:?}")).unwrap_or_default();
        self.output.note(format_args!("Talking to {model}{about}. /help lists the commands."));
        Ok(())
    }

    /// Runs a built-in command, or sends the line to the session.
    async fn handle_line(&mut self, line: &str) -> CliResult {
        let words: Vec<_> = line.split_whitespace().collect();
        // A path such as /etc/hosts is not a command.
        let is_command = line.starts_with('/') && !words[0][1..].contains('/');
        let reply = match words[..] {
            _ if !is_command => return self.send(line.trim_end()).await,
            ["/plan"] if self.session.summary().await?.mode == "plan" => {
                self.switch_mode("default").await?
            }
            ["/plan"] => self.switch_mode("plan").await?,
            ["/mode"] => {
                let modes: Vec<_> =
                    self.tenant.modes().iter().map(|mode| mode.id.to_string()).collect();
                format!("The modes are {}.", modes.join(", "))
            }
            ["/mode", id] => self.switch_mode(id).await?,
            ["/profile"] => format!("The profiles are {}.", self.tenant.profiles().join(", ")),
            ["/profile", ..] => {
                let name = words[1..].join(" ");
                self.session.set_profile(&name).await?;
                format!("The profile is {name}.")
            }
            ["/reload"] => {
                let report = command_line_plugins(self.tenant).reload().await?;
                plugin::print_report("Reloaded", &report, self.output)?;
                return session::reload(self.session, None, self.output).await;
            }
            ["/compact"] => self.compact().await?,
            ["/undo"] => self.undo().await?,
            ["/fork"] => self.fork().await?,
            ["/plugins"] => return plugin::list(&self.tenant.plugins(), self.output).await,
            ["/help"] => {
                let commands = self.tenant.plugins().commands().await?;
                let line = |command: &CommandSummary| {
                    format!(
                        "\n/{}  {}",
                        command.name,
                        command.description.lines().next().unwrap_or_default()
                    )
                };
                HELP.to_owned() + &commands.iter().map(line).collect::<String>()
            }
            _ if self.session.has_command(&words[0][1..]).await? => {
                return self.send(line.trim()).await;
            }
            _ => return Err(CliError::Usage("that is no command; /help lists them".to_owned())),
        };
        self.output.note(reply);
        Ok(())
    }

    async fn send(&self, prompt: &str) -> CliResult {
        let source = TurnSource::Prompt { text: prompt, key: None };
        let (outcome, _) =
            turn::run(self.tenant, self.session, source, self.options, self.output).await?;
        if outcome.stop == StopReason::Cancelled {
            self.output.note("Stopped.");
        }
        self.output.raw("\n")
    }

    async fn switch_mode(&self, mode: &str) -> CliResult<String> {
        self.session.set_mode(mode).await?;
        Ok(format!("The mode is {mode}."))
    }

    async fn compact(&self) -> CliResult<String> {
        let before = self.session.transcript().await?;
        tokio::select! {
            compacted = self.session.compact() => compacted?,
            _ = ctrl_c() => {
                self.session.cancel().await;
                return Ok("Stopped.".to_owned());
            }
        }
        let after = self.session.transcript().await?;
        if after == before {
            return Ok("There is nothing to summarise yet.".to_owned());
        }
        Ok(format!("Compacted {} messages to {}.", before.len(), after.len()))
    }

    async fn undo(&mut self) -> CliResult<String> {
        let transcript = self.session.transcript().await?;
        let Some(last) = transcript.into_iter().rfind(|message| message.origin == Origin::User)
        else {
            return Ok("There is nothing to undo.".to_owned());
        };
        let files = self.session.revert(last.id).await?;
        self.session.commit_revert().await?;
        for path in files.restored {
            self.output.note(format_args!("Restored {}", path.display()));
        }
        for path in files.conflicts {
            self.output.note(format_args!("Left {} alone: it was changed since.", path.display()));
        }
        self.draft = last.text.replace(|c: char| c.is_control() && c != '\n', " ");
        Ok("Undone. Edit your message, or clear it with Ctrl-C.".to_owned())
    }

    async fn fork(&mut self) -> CliResult<String> {
        let fork = self.session.fork().await?;
        let source = std::mem::replace(self.session, fork);
        onbook::internal::release_session(&source).await;
        Ok(format!("You are in a copy, {}. The original is {}.", self.session.id(), source.id()))
    }
}
