//! What 200 plugins with 2,000 skills add to a start and to a turn.
//!
//! Samples alternate between a home with the plugins and one without, so that other work on the
//! machine affects both alike.

use std::{
    error::Error,
    fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use cpu_time::ProcessTime;
use futures_util::{StreamExt, stream};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use onbook::{
    Runtime, SessionOptions, Sqlite, StopReason, Tenant,
    model::{Delta, DeltaStream, Model, Request},
};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PLUGINS: usize = 200;
const SKILLS_EACH: usize = 10;
/// The number of samples. It is odd, so that one sample is the median.
const SAMPLES: usize = 51;
const TURNS: u32 = 20;
const MEASURES: [&str; 4] = [
    "the program's start, elapsed",
    "the program's start, CPU",
    "opening a runtime and its tenant, CPU",
    "a turn, CPU",
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let project = tempfile::tempdir()?;
    let homes = ["none", "many"].map(|name| scratch.path().join(name));
    let (runtime, tenant) = open(&homes[1]).await?;
    for index in 0..PLUGINS {
        tenant.plugins().install(write_plugin(scratch.path(), index)?).await?;
    }
    let installed = tenant.plugins().list().await?.plugins;
    assert_eq!(
        installed.iter().map(|plugin| plugin.skills.len()).sum::<usize>(),
        PLUGINS * SKILLS_EACH
    );
    runtime.shutdown().await?;

    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        for (home, samples) in homes.iter().zip(&mut samples) {
            samples.push(sample(home, project.path()).await?);
        }
    }
    for (index, measure) in MEASURES.iter().enumerate() {
        let [none, many] = samples.each_mut().map(|samples| {
            samples.sort_by_key(|sample| sample[index]);
            samples[SAMPLES / 2][index].as_secs_f64() * 1000.0
        });
        let ratio = many / none;
        println!(
            "{measure}: {none:.2} ms with none, {many:.2} ms with {PLUGINS}: {ratio:.2} times"
        );
    }
    Ok(())
}

async fn sample(home: &Path, project: &Path) -> Result<[Duration; MEASURES.len()]> {
    let (elapsed, cpu) = start_program(home)?;
    let start = ProcessTime::now();
    let (runtime, tenant) = open(home).await?;
    let opening = start.elapsed();

    let session = tenant.sessions().create(SessionOptions::new(project)).await?;
    session.prompt("Hello").await?.finish().await?;
    let start = ProcessTime::now();
    for _ in 0..TURNS {
        session.prompt("What is the next step?").await?.finish().await?;
    }
    let turn = start.elapsed() / TURNS;
    runtime.shutdown().await?;
    Ok([elapsed, cpu, opening, turn])
}

/// The time until `onbook acp` has answered `initialize`, and its CPU time until it has exited.
fn start_program(home: &Path) -> Result<(Duration, Duration)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_onbook"));
    command.env_clear().env("ONBOOK_HOME", home).arg("acp");
    let start = Instant::now();
    let cpu = children_cpu()?;
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
    let params = json!({"protocolVersion": 1});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
    input.write_all(format!("{call}\n").as_bytes())?;
    let answer = BufReader::new(output).lines().next().ok_or("no answer")??;
    let elapsed = start.elapsed();
    drop(input);
    assert!(child.wait()?.success() && answer.contains("result"), "{answer}");
    Ok((elapsed, children_cpu()? - cpu))
}

fn children_cpu() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.try_into()?))
}

async fn open(home: &Path) -> Result<(Runtime, Tenant)> {
    let builder = Runtime::builder().home(home).store(Sqlite::open(home.join("onbook.db"))?);
    // No request here comes near this window, so none is compacted.
    let runtime = builder.model(FixedAnswerModel).context_window(100_000_000).start().await?;
    let tenant = runtime.tenant("default").open().await?;
    Ok((runtime, tenant))
}

/// A plugin with a line of instructions, and skills whose descriptions have about 150 bytes.
fn write_plugin(scratch: &Path, index: usize) -> Result<PathBuf> {
    let name = format!("plugin-{index}");
    let folder = scratch.join("sources").join(&name);
    for skill in (0..SKILLS_EACH).map(|skill| format!("skill-{index}-{skill}")) {
        let about = "Use it when the user asks to review, fix or explain this kind of file. ";
        let text = format!("---\ndescription: Does {skill}. {about}{about}\n---\nDo it.\n");
        let folder = folder.join("skills").join(skill);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("SKILL.md"), text)?;
    }
    let text = format!("Follow the conventions of {name} in every file that you change.");
    let manifest = json!({"name": name, "systemPrompt": text, "skills": "skills"});
    fs::write(folder.join("kimi.plugin.json"), manifest.to_string())?;
    Ok(folder)
}

/// A model that does not read the request, so that its length does not affect the measurement.
struct FixedAnswerModel;

impl Model for FixedAnswerModel {
    fn name(&self) -> &str {
        "fixed-answer"
    }

    fn stream(&self, _: Request<'_>) -> DeltaStream {
        let answer = Delta::Text("Read the code.".to_owned());
        stream::iter([Ok(answer), Ok(Delta::Stop(StopReason::EndTurn))]).boxed()
    }
}
