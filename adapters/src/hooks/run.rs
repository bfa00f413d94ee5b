//! Runs a hook's command, and gathers what it writes.

use std::{
    io,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use onbook_actors::ports::HookInvocation;
use onbook_protocol::PluginFormat;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Child,
    task::spawn_blocking,
    time::sleep,
};

use super::script;
use crate::{
    process::Process,
    tools::{
        Grounds, Sandbox,
        shell::{GATE, Kernel, Reach, shell},
    },
    variables::Variables,
};

/// The most that a hook may write to each of its two outputs.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// How long its pipes are served after it has ended, if something else holds them open.
const LINGER: Duration = Duration::from_millis(200);

pub struct Runner {
    grounds: Arc<Grounds>,
    sandbox: Arc<Sandbox>,
    kernel: Option<Kernel>,
}

pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Runner {
    pub fn new(grounds: Arc<Grounds>, sandbox: Sandbox) -> Self {
        // Hooks keep state where their own hosts do, which may be anywhere.
        let sandbox = sandbox.confine_writes(false).into();
        Self { grounds, sandbox, kernel: Kernel::probe() }
    }

    /// Dropping this ends the command, with all that it has started.
    pub async fn run(
        &self,
        firing: HookInvocation<'_>,
        variables: Variables,
        input: String,
    ) -> Result<Ran, String> {
        let is_place = |(name, _): &(&str, _)| !firing.access.env.contains_key(*name);
        let places: Vec<_> = variables.environment().filter(is_place).collect();
        let mut command = shell(&script::prepare(&firing.hook.command, &places), true);
        let folder = match firing.plugin.format {
            PluginFormat::Kimi => variables.root.clone(),
            _ => variables.project.clone(),
        };
        command.current_dir(&folder).envs(variables.environment());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());

        let kernel = self.kernel;
        let access = Reach::of(firing.caller, &self.grounds, &self.sandbox);
        let starting = spawn_blocking(move || {
            variables.provide_data()?;
            let started = match kernel {
                Some(kernel) => {
                    let own = variables.data.as_deref().unwrap_or("/dev/null".as_ref());
                    kernel.spawn(command, &access, own).map(|(process, _)| process)
                }
                None => Process::spawn(command),
            };
            started.map_err(|cause| format!("it could not start in {}: {cause}", folder.display()))
        });
        let mut process = starting.await.map_err(|cause| cause.to_string())??;
        converse(&mut process.child, &input).await.map_err(|cause| cause.to_string())
    }
}

async fn converse(child: &mut Child, input: &str) -> io::Result<Ran> {
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut said, mut complained) = (Vec::new(), Vec::new());
    let feed = async move {
        if let Some(mut stdin) = stdin {
            // A hook need not read its input.
            let _ = stdin.write_all(GATE).await;
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        Ok(())
    };
    let talk = async {
        tokio::try_join!(feed, gather(stdout, &mut said), gather(stderr, &mut complained))
    };
    let linger = async {
        let _ = child.wait().await;
        sleep(LINGER).await;
    };
    tokio::select! {
        biased;
        talked = talk => talked.map(drop)?,
        () = linger => {}
    }
    let [stdout, stderr] = [said, complained].map(|all| String::from_utf8_lossy(&all).into_owned());
    Ok(Ran { status: child.wait().await?, stdout, stderr })
}

async fn gather(pipe: Option<impl AsyncRead + Unpin>, all: &mut Vec<u8>) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    while pipe.read_buf(all).await? > 0 {
        if all.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other(format!("it wrote over {} MiB", MAX_OUTPUT_BYTES >> 20)));
        }
    }
    Ok(())
}
