//! `onbook run` on a pseudo-terminal.

use std::{fs::File, io::Write, os::fd::OwnedFd};

use nix::pty::openpty;
use tokio::{io::AsyncReadExt, process::Child};

use super::program::{CommandOutput, Program, with_timeout};

pub struct Terminal {
    pub child: Child,
    pub keyboard: File,
    pub device: OwnedFd,
}

impl Terminal {
    pub async fn open(onbook: &Program) -> Self {
        Self::open_with(onbook, "").await
    }

    pub async fn open_with(onbook: &Program, arguments: &str) -> Self {
        let pty = openpty(None, None).unwrap();
        let mut invocation = onbook.run_with_mock(&format!("run {arguments}")).env("TERM", "xterm");
        invocation.command.stdin(pty.slave.try_clone().unwrap());
        let mut terminal =
            Self { child: invocation.spawn(), keyboard: pty.master.into(), device: pty.slave };
        terminal.wait_for_output("> ").await;
        terminal
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub async fn wait_for_output(&mut self, text: &str) -> String {
        let screen = self.child.stdout.as_mut().unwrap();
        let mut seen = Vec::new();
        while !seen.ends_with(text.as_bytes()) {
            seen.push(with_timeout(screen.read_u8()).await.unwrap());
        }
        String::from_utf8(seen).unwrap()
    }

    /// Types a line, and returns what is printed up to the next prompt.
    pub async fn enter(&mut self, line: &str) -> String {
        self.press(&format!("{line}\r"));
        self.next_prompt().await
    }

    pub async fn next_prompt(&mut self) -> String {
        self.wait_for_output("\n").await;
        let mut output = self.wait_for_output("> ").await;
        while output.ends_with("-> ") {
            output += &self.wait_for_output("> ").await;
        }
        output
    }

    /// Exits with Ctrl-D and returns stderr.
    pub async fn exit(mut self) -> String {
        self.press("\x04");
        let output = CommandOutput::of(self.child).await;
        assert_eq!(output.status, Some(0), "{output:?}");
        output.stderr
    }
}
