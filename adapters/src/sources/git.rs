//! One commit's files, by way of the `git` program.
//!
//! The commit is fetched into an empty bare repository and its blobs are read as they are stored.
//! Nothing is checked out, so no hook, filter, attribute or submodule has a say.

use std::{
    env,
    fs::{self, File},
    io::{self, BufReader, PipeReader},
    process::Stdio,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use onbook_actors::ports::TenantAccess;
use onbook_protocol::{Error, ErrorCode, Progress, Result};
use tokio::{io::AsyncReadExt, process::Command, time};
use walkdir::WalkDir;

use super::{
    Staging,
    address::{Place, Repository, Target},
    commit::{Listing, damaged, write},
    remote,
};
use crate::{process::Process, secrets};

const REDIRECTS: usize = 5;
/// A download may be this many times `plugin_bytes`, since a plugin can be a small part of it.
const DOWNLOAD_FACTOR: u64 = 4;
const MEASURE_EVERY: Duration = Duration::from_millis(200);
const COMPLAINT_BYTES: u64 = 16 << 10;
/// What git may take from our environment, beside what every process gets.
const PASSED_ON: [&str; 6] =
    ["SSH_AUTH_SOCK", "GIT_SSL_CAINFO", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"];
const SETTINGS: [&str; 6] = [
    "http.followRedirects=false",
    "fetch.unpackLimit=1",
    "fetch.recurseSubmodules=no",
    "maintenance.auto=false",
    "gc.auto=0",
    "core.fsync=none",
];

/// Gives the paths of the submodules that it left out, and leaves only the target that it found.
pub(super) async fn unpack(
    repository: &mut Repository,
    staging: &Staging,
    access: TenantAccess<'_>,
    deadline: Duration,
) -> Result<Vec<String>> {
    let git = Git(staging);
    let download = time::timeout(deadline, git.download(repository, access)).await;
    let target = download.unwrap_or_else(|_| {
        let problem =
            format!("it did not arrive within {deadline:?}; try again or raise fetch_timeout");
        Err(staging.error(ErrorCode::FileUnavailable, problem))
    })?;
    let tree = format!("FETCH_HEAD:{}", target.subfolder);
    if git.run(git.command(&["ls-tree", "-d", &tree, "--", ".git"]), &[]).await?.is_some() {
        let subfolder = Error::quote(&target.subfolder);
        let problem = format!("it has no folder {subfolder}; give a path from its root");
        return Err(staging.error(ErrorCode::PluginInvalid, problem));
    }
    repository.targets = vec![target];
    let listing = git.command(&["ls-tree", "-r", "-t", "-z", &tree]);
    let Listing { blobs, submodules } = git.read(listing, Listing::read).await?;

    let ids: String = blobs.iter().flat_map(|blob| [&blob.id, "\n"]).collect();
    let wanted = staging.work(move |it| {
        let path = it.folder.join("wanted");
        fs::write(&path, ids).and_then(|()| File::open(path)).map_err(|e| it.unwritable(&e))
    });
    let mut batch = git.command(&["cat-file", "--batch"]);
    batch.stdin(wanted.await?);
    git.read(batch, move |output, staging| write(&blobs, output, staging)).await?;
    Ok(submodules)
}

struct Git<'a>(&'a Staging);

type Output = BufReader<PipeReader>;

impl Git<'_> {
    async fn download(
        &self,
        repository: &mut Repository,
        access: TenantAccess<'_>,
    ) -> Result<Target> {
        let Repository { place, targets } = repository;
        let failed = |problem: String| self.0.error(ErrorCode::FileUnavailable, problem);
        if let Some(complaint) =
            self.run(self.command(&["init", "--bare", "--template="]), &[]).await?
        {
            return Err(failed(complaint));
        }
        for _ in 0..=REDIRECTS {
            if let Place::Remote { url, .. } = place {
                remote::admit(url, access, self.0)?;
            }
            let complaint = match self.fetch_any(place, targets).await? {
                Ok(target) => return Ok(target),
                Err(complaint) => complaint,
            };
            let authorization = authorization(place);
            if let Place::Remote { url, login, .. } = place
                && let Some(new) = remote::moved(url, authorization.as_deref()).await
            {
                login.take_if(|_| new.origin() != url.origin());
                *url = new;
                continue;
            }
            return Err(failed(format!(
                "git says: {complaint}; check the URL and its credentials"
            )));
        }
        Err(failed(format!("it redirects more than {REDIRECTS} times; give its final URL")))
    }

    /// The first target whose ref exists, or git's complaint about the repository.
    async fn fetch_any(&self, place: &Place, targets: &[Target]) -> Result<Result<Target, String>> {
        let is_unknown = |complaint: &str| {
            ["couldn't find remote ref", "not our ref", "invalid refspec"]
                .iter()
                .any(|words| complaint.contains(words))
        };
        for target in targets {
            match self.fetch(place, &target.reference).await? {
                None => return Ok(Ok(target.clone())),
                Some(complaint) if is_unknown(&complaint) => {}
                Some(complaint) => return Ok(Err(complaint)),
            }
        }
        let problem = "it has no such ref; give a branch, a tag or a full commit hash";
        Err(self.0.error(ErrorCode::PluginInvalid, problem))
    }

    async fn fetch(&self, place: &Place, reference: &str) -> Result<Option<String>> {
        let mut command = self.command(&["fetch", "--quiet", "--depth=1", "--no-tags"]);
        match place {
            Place::Local { path, confined } => {
                // Unless it is strict, git also tries paths near the one that has been checked.
                command.args(confined.then_some("--upload-pack=git upload-pack --strict"));
                command.env("GIT_ALLOW_PROTOCOL", "file").arg("--").arg(path)
            }
            Place::Remote { url, as_scp, .. } => {
                let address = as_scp.as_deref().unwrap_or(url.as_str());
                command.env("GIT_ALLOW_PROTOCOL", url.scheme()).args(["--", address])
            }
        };
        // Anyone on the machine can read a program's arguments.
        if let Some(authorization) = authorization(place) {
            command.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "http.extraHeader");
            command.env("GIT_CONFIG_VALUE_0", format!("Authorization: {authorization}"));
        }
        command.arg(reference);
        self.0.source.report_progress(Progress::Downloading { bytes: 0 });
        let secrets = login(place).map(secrets::in_login).unwrap_or_default();
        let mut fetching = std::pin::pin!(self.run(command, &secrets));
        loop {
            let ended = time::timeout(MEASURE_EVERY, &mut fetching).await;
            self.0.work(measure).await?;
            if let Ok(ended) = ended {
                return ended;
            }
        }
    }

    /// A command that sees none of the machine's git configuration, and can ask nobody anything.
    fn command(&self, args: &[&str]) -> Command {
        let (mut command, folder) = (Process::command("git"), &self.0.folder);
        command.envs(PASSED_ON.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        // The user's own home has `.gitconfig` and `.netrc`.
        command.envs(["HOME", "XDG_CONFIG_HOME", "USERPROFILE"].map(|name| (name, folder)));
        command.env("GIT_DIR", folder.join("git")).current_dir(folder).envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_SSH_COMMAND", "ssh -o BatchMode=yes"),
            ("GIT_ALLOW_PROTOCOL", ""),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("LC_ALL", "C"),
            ("LANGUAGE", ""),
        ]);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(args);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Runs a command to its end, and gives its complaint if it fails.
    async fn run(&self, mut command: Command, secrets: &[String]) -> Result<Option<String>> {
        command.stderr(Stdio::piped());
        let mut git = self.spawn(command).await?;
        let mut said = Vec::new();
        if let Some(stderr) = git.child.stderr.take() {
            let _ = stderr.take(COMPLAINT_BYTES).read_to_end(&mut said).await;
        }
        if git.child.wait().await.is_ok_and(|status| status.success()) {
            return Ok(None);
        }
        // A server can write here too, so these are somebody else's words.
        let said = secrets::redact(&String::from_utf8_lossy(&said), secrets);
        let lines = said.lines().filter(|it| !it.is_empty() && !it.starts_with("remote:")).take(2);
        let lines: Vec<_> = lines.map(|line| line.trim_start_matches("fatal: ")).collect();
        Ok(Some(lines.join("; ").chars().filter(|c| !c.is_control()).take(400).collect()))
    }

    /// Runs a command for as long as `reader` wants its output.
    async fn read<T: Send + 'static>(
        &self,
        mut command: Command,
        reader: impl FnOnce(Output, &Staging) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (output, input) = io::pipe().map_err(|cause| self.0.unwritable(&cause))?;
        command.stdout(input);
        let mut git = self.spawn(command).await?;
        let value = self.0.work(|staging| reader(BufReader::new(output), staging)).await?;
        let is_whole = git.child.wait().await.is_ok_and(|status| status.success());
        is_whole.then_some(value).ok_or_else(|| damaged(self.0))
    }

    async fn spawn(&self, command: Command) -> Result<Process> {
        let spawn = |staging: &Staging| {
            Process::spawn(command).map_err(|cause| {
                let problem = format!("cannot run git: {cause}; install git, or use a zip file");
                staging.error(ErrorCode::FileUnavailable, problem)
            })
        };
        self.0.work(spawn).await
    }
}

fn login(place: &Place) -> Option<&str> {
    let Place::Remote { login, .. } = place else { return None };
    login.as_deref()
}

fn authorization(place: &Place) -> Option<String> {
    login(place).map(|login| format!("Basic {}", STANDARD.encode(login)))
}

/// Tells how much has arrived, and refuses too much.
fn measure(staging: &Staging) -> Result<()> {
    let packs = WalkDir::new(staging.folder.join("git/objects/pack")).min_depth(1).into_iter();
    let bytes = packs.flatten().flat_map(|pack| pack.metadata()).map(|it| it.len()).sum();
    staging.source.report_progress(Progress::Downloading { bytes });
    let limit = DOWNLOAD_FACTOR.saturating_mul(staging.limits.plugin_bytes as u64);
    if bytes <= limit {
        return Ok(());
    }
    let problem = format!(
        "its download is over {limit} bytes, {DOWNLOAD_FACTOR} times plugin_bytes; install from a clone's folder"
    );
    Err(staging.error(ErrorCode::LimitExceeded, problem))
}
