//! Fetches one commit's files with the `git` program.
//!
//! The commit is fetched into an empty bare repository and its blobs are read as they are stored.
//! Nothing is checked out, so no hook, filter, attribute or submodule takes effect.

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
    address::{GitTarget, Repository, RepositoryLocation},
    commit::{TreeListing, damaged, write},
    remote,
    staging::SourceStaging,
};
use crate::{process::Process, secrets};

const MAX_REDIRECTS: usize = 5;
/// A download may be this many times `plugin_bytes`, since a plugin can be a small part of it.
const DOWNLOAD_FACTOR: u64 = 4;
const SIZE_CHECK_INTERVAL: Duration = Duration::from_millis(200);
const MAX_STDERR_BYTES: u64 = 16 << 10;
/// The variables that git inherits, besides those that every process gets.
const INHERITED_VARIABLES: [&str; 6] =
    ["SSH_AUTH_SOCK", "GIT_SSL_CAINFO", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"];
const SETTINGS: [&str; 6] = [
    "http.followRedirects=false",
    "fetch.unpackLimit=1",
    "fetch.recurseSubmodules=no",
    "maintenance.auto=false",
    "gc.auto=0",
    "core.fsync=none",
];

/// Fetches and unpacks the commit, and returns the paths of the submodules that it left out.
/// Afterwards `repository` has only the target that was found.
pub(super) async fn unpack(
    repository: &mut Repository,
    staging: &SourceStaging,
    access: TenantAccess<'_>,
    deadline: Duration,
) -> Result<Vec<String>> {
    let git = GitRunner(staging);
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
    let TreeListing { blobs, submodules } = git.read(listing, TreeListing::read).await?;

    let ids: String = blobs.iter().flat_map(|blob| [&blob.id, "\n"]).collect();
    let wanted = staging.run_blocking(move |it| {
        let path = it.folder.join("wanted");
        fs::write(&path, ids).and_then(|()| File::open(path)).map_err(|e| it.unwritable(&e))
    });
    let mut batch = git.command(&["cat-file", "--batch"]);
    batch.stdin(wanted.await?);
    git.read(batch, move |output, staging| write(&blobs, output, staging)).await?;
    Ok(submodules)
}

/// The hash of the commit that [`unpack`] has fetched.
pub(super) async fn fetched_commit(staging: &SourceStaging) -> Result<String> {
    let git = GitRunner(staging);
    let read =
        |output, staging: &SourceStaging| io::read_to_string(output).map_err(|_| damaged(staging));
    let line =
        git.read(git.command(&["rev-parse", "--verify", "FETCH_HEAD^{commit}"]), read).await?;
    Ok(line.trim().to_owned())
}

struct GitRunner<'a>(&'a SourceStaging);

type GitOutput = BufReader<PipeReader>;

impl GitRunner<'_> {
    async fn download(
        &self,
        repository: &mut Repository,
        access: TenantAccess<'_>,
    ) -> Result<GitTarget> {
        let Repository { location, targets } = repository;
        let failed = |problem: String| self.0.error(ErrorCode::FileUnavailable, problem);
        if let Some(git_error) =
            self.run(self.command(&["init", "--bare", "--template="]), &[]).await?
        {
            return Err(failed(git_error));
        }
        for _ in 0..=MAX_REDIRECTS {
            if let RepositoryLocation::Remote { url, .. } = location {
                remote::check_host(url, access, self.0)?;
            }
            let git_error = match self.fetch_any(location, targets).await? {
                Ok(target) => return Ok(target),
                Err(git_error) => git_error,
            };
            let authorization = authorization(location);
            if let RepositoryLocation::Remote { url, login, .. } = location
                && let Some(new) = remote::moved(url, authorization.as_deref()).await
            {
                if new.origin() != url.origin() {
                    *login = None;
                }
                *url = new;
                continue;
            }
            return Err(failed(format!(
                "git says: {git_error}; check the URL and its credentials"
            )));
        }
        Err(failed(format!("it redirects more than {MAX_REDIRECTS} times; give its final URL")))
    }

    /// Fetches the first target whose ref exists. The inner error is git's message about the
    /// repository.
    async fn fetch_any(
        &self,
        location: &RepositoryLocation,
        targets: &[GitTarget],
    ) -> Result<Result<GitTarget, String>> {
        let is_unknown = |git_error: &str| {
            ["couldn't find remote ref", "not our ref", "invalid refspec"]
                .iter()
                .any(|words| git_error.contains(words))
        };
        for target in targets {
            match self.fetch(location, &target.reference).await? {
                None => return Ok(Ok(target.clone())),
                Some(git_error) if is_unknown(&git_error) => {}
                Some(git_error) => return Ok(Err(git_error)),
            }
        }
        let problem = "it has no such ref; give a branch, a tag or a full commit hash";
        Err(self.0.error(ErrorCode::PluginInvalid, problem))
    }

    async fn fetch(
        &self,
        location: &RepositoryLocation,
        reference: &str,
    ) -> Result<Option<String>> {
        let mut command = self.command(&["fetch", "--quiet", "--depth=1", "--no-tags"]);
        match location {
            RepositoryLocation::Local { path, confined } => {
                // Without `--strict`, git also tries paths near the one that has been checked.
                if *confined {
                    command.arg("--upload-pack=git upload-pack --strict");
                }
                command.env("GIT_ALLOW_PROTOCOL", "file").arg("--").arg(path)
            }
            RepositoryLocation::Remote { url, as_scp, .. } => {
                let address = as_scp.as_deref().unwrap_or(url.as_str());
                command.env("GIT_ALLOW_PROTOCOL", url.scheme()).args(["--", address])
            }
        };
        // The credentials go in the environment, since anyone on the machine can read a program's
        // arguments.
        if let Some(authorization) = authorization(location) {
            command.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "http.extraHeader");
            command.env("GIT_CONFIG_VALUE_0", format!("Authorization: {authorization}"));
        }
        command.arg(reference);
        self.0.source.report_progress(Progress::Downloading { bytes: 0 });
        let secrets = login(location).map(secrets::in_login).unwrap_or_default();
        let mut fetching = std::pin::pin!(self.run(command, &secrets));
        loop {
            let ended = time::timeout(SIZE_CHECK_INTERVAL, &mut fetching).await;
            self.0.run_blocking(check_download_size).await?;
            if let Ok(ended) = ended {
                return ended;
            }
        }
    }

    /// A git command that ignores the machine's git configuration and never prompts.
    fn command(&self, args: &[&str]) -> Command {
        let mut command = Process::command("git");
        let folder = &self.0.folder;
        command
            .envs(INHERITED_VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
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

    /// Runs a command to its end. Returns its error message if it fails.
    async fn run(&self, mut command: Command, secrets: &[String]) -> Result<Option<String>> {
        command.stderr(Stdio::piped());
        let mut git = self.spawn(command).await?;
        let mut stderr_text = Vec::new();
        if let Some(stderr) = git.child.stderr.take() {
            let _ = stderr.take(MAX_STDERR_BYTES).read_to_end(&mut stderr_text).await;
        }
        if git.child.wait().await.is_ok_and(|status| status.success()) {
            return Ok(None);
        }
        // The remote server can write to standard error too, so this text is untrusted.
        let stderr_text = secrets::redact(&String::from_utf8_lossy(&stderr_text), secrets);
        let lines =
            stderr_text.lines().filter(|it| !it.is_empty() && !it.starts_with("remote:")).take(2);
        let lines: Vec<_> = lines.map(|line| line.trim_start_matches("fatal: ")).collect();
        Ok(Some(lines.join("; ").chars().filter(|c| !c.is_control()).take(400).collect()))
    }

    /// Runs a command for as long as `reader` wants its output.
    async fn read<T: Send + 'static>(
        &self,
        mut command: Command,
        reader: impl FnOnce(GitOutput, &SourceStaging) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (output, input) = io::pipe().map_err(|cause| self.0.unwritable(&cause))?;
        command.stdout(input);
        let mut git = self.spawn(command).await?;
        let value = self.0.run_blocking(|staging| reader(BufReader::new(output), staging)).await?;
        match git.child.wait().await {
            Ok(status) if status.success() => Ok(value),
            _ => Err(damaged(self.0)),
        }
    }

    async fn spawn(&self, command: Command) -> Result<Process> {
        let spawn = |staging: &SourceStaging| {
            Process::spawn(command).map_err(|cause| {
                let problem = format!("cannot run git: {cause}; install git, or use a zip file");
                staging.error(ErrorCode::FileUnavailable, problem)
            })
        };
        self.0.run_blocking(spawn).await
    }
}

fn login(location: &RepositoryLocation) -> Option<&str> {
    let RepositoryLocation::Remote { login, .. } = location else { return None };
    login.as_deref()
}

fn authorization(location: &RepositoryLocation) -> Option<String> {
    login(location).map(|login| format!("Basic {}", STANDARD.encode(login)))
}

/// Reports the size of the download, and fails if it is over the limit.
fn check_download_size(staging: &SourceStaging) -> Result<()> {
    let packs = WalkDir::new(staging.folder.join("git/objects/pack")).min_depth(1).into_iter();
    let bytes = packs.flatten().flat_map(|pack| pack.metadata()).map(|it| it.len()).sum();
    staging.source.report_progress(Progress::Downloading { bytes });
    let limit = DOWNLOAD_FACTOR.saturating_mul(staging.limits.plugin_bytes as u64);
    if bytes <= limit {
        return Ok(());
    }
    let problem = format!(
        "its download is over {limit} bytes, {DOWNLOAD_FACTOR} times plugin_bytes; install \
         from a clone's folder"
    );
    Err(staging.error(ErrorCode::LimitExceeded, problem))
}
