//! The line editor of the interactive prompt, with history and completion.

use std::{io, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use rustyline::{
    Behavior, CompletionType, Config, Context, Helper, completion::Completer, error::ReadlineError,
    highlight::Highlighter, hint::Hinter, history::DefaultHistory, validate::Validator,
};

use crate::input::read_on_thread;

const HISTORY_LINES: usize = 1000;

pub struct LineEditor {
    inner: Arc<Mutex<rustyline::Editor<CommandCompleter, DefaultHistory>>>,
    history: PathBuf,
    /// The terminal's settings before any read, to restore on drop.
    #[cfg(unix)]
    terminal: Option<nix::sys::termios::Termios>,
}

/// The outcome of reading one line.
pub enum EditorInput {
    Line(String),
    CtrlC,
    CtrlD,
}

impl LineEditor {
    /// Creates an editor that keeps its history in the file `history`, and completes `commands`.
    pub fn new(history: PathBuf, commands: Vec<String>) -> io::Result<Self> {
        let config =
            Config::builder().completion_type(CompletionType::List).behavior(Behavior::PreferTerm);
        let config = config.max_history_size(HISTORY_LINES).map_err(io::Error::other)?.build();
        let mut inner = rustyline::Editor::with_config(config).map_err(io::Error::other)?;
        inner.set_helper(Some(CommandCompleter(commands)));
        // History is a convenience, so errors in reading or writing it are ignored.
        if let Some(folder) = history.parent() {
            let _ = std::fs::create_dir_all(folder);
        }
        let _ = inner.load_history(&history);
        Ok(Self {
            inner: Arc::new(inner.into()),
            history,
            #[cfg(unix)]
            terminal: nix::sys::termios::tcgetattr(io::stdin()).ok(),
        })
    }

    /// Creates an editor with no history. Pending input is discarded, so that text typed before a
    /// question cannot answer it.
    pub fn for_questions() -> io::Result<Self> {
        #[cfg(unix)]
        let _ = nix::sys::termios::tcflush(io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH);
        Self::new(PathBuf::new(), Vec::new())
    }

    /// Reads a line, which is prefilled with `draft`.
    pub async fn read(&self, label: String, draft: String) -> io::Result<EditorInput> {
        let inner = self.inner.clone();
        match read_on_thread(move || inner.lock().readline_with_initial(&label, (&draft, "")))
            .await?
        {
            Ok(line) => Ok(EditorInput::Line(line)),
            Err(ReadlineError::Interrupted) => Ok(EditorInput::CtrlC),
            Err(ReadlineError::Eof) => Ok(EditorInput::CtrlD),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    pub fn add_history(&self, line: &str) {
        let mut inner = self.inner.lock();
        let _ = inner.add_history_entry(line).and_then(|_| inner.append_history(&self.history));
    }
}

/// Restores the terminal if a read is in progress, which would otherwise leave it in raw mode.
#[cfg(unix)]
impl Drop for LineEditor {
    fn drop(&mut self) {
        use io::Write;
        use nix::sys::termios::{SetArg, tcsetattr};

        const END_BRACKETED_PASTE: &str = "\x1b[?2004l";
        if let Some(terminal) = self.terminal.as_ref().filter(|_| self.inner.is_locked()) {
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, terminal);
            let _ = writeln!(io::stdout(), "{END_BRACKETED_PASTE}");
        }
    }
}

/// Completes slash commands.
struct CommandCompleter(Vec<String>);

impl Completer for CommandCompleter {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let typed = &line[..cursor];
        // Arguments are offered only once their command is typed.
        let is_match = |command: &&String| {
            command.starts_with(typed) && command.contains(' ') == typed.contains(' ')
        };
        Ok((0, self.0.iter().filter(is_match).cloned().collect()))
    }
}

impl Hinter for CommandCompleter {
    type Hint = String;
}

impl Highlighter for CommandCompleter {}

impl Validator for CommandCompleter {}

impl Helper for CommandCompleter {}
