//! Starts Onbook and its tenants for one case, and cleans up afterwards.

use std::{
    fs,
    path::{Path, PathBuf},
};

use onbook::{Runtime, UserRole, internal};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
};

use super::{
    remote::RemoteTenant,
    tenant::{Backend, BenchTenant},
};
use crate::{
    bench::{
        error::BenchResult,
        job::{Job, onbook_command},
        load,
        mock::{InProcessModel, WritingModel},
        options::Part,
        plan::{Deployment, is_cluster},
        process_stats::ProcessStats,
    },
    config,
    global::GlobalOptions,
    setup::{self, FileEdits, ModelSetup},
};

/// A running Onbook, with the tenants that a case needs.
pub struct Harness<'a> {
    pub job: &'a Job,
    pub global: &'a GlobalOptions,
    pub home: &'a Path,
    pub tenants: Vec<BenchTenant>,
    /// The CPU and memory use of the processes that Onbook runs in.
    pub stats: ProcessStats,
    runtime: Option<Runtime>,
    /// The servers that were spawned, with their URLs.
    nodes: Vec<(Child, String)>,
}

impl<'a> Harness<'a> {
    pub async fn open(job: &'a Job, global: &'a GlobalOptions) -> BenchResult<Self> {
        let home = global.home.as_deref().ok_or("a case needs a home")?;
        let tenants = Vec::new();
        let stats = ProcessStats(Vec::new());
        let mut harness =
            Self { job, global, home, tenants, stats, runtime: None, nodes: Vec::new() };
        let count = job.case.tenants(&job.options);
        harness.tenants = match job.deployment() {
            Deployment::InProcess => harness.start_in_process(count).await?,
            Deployment::Spawned(nodes) => harness.spawn_servers(count, nodes).await?,
            Deployment::External => harness.connect_to_servers(count).await?,
        };
        Ok(harness)
    }

    async fn start_in_process(&mut self, count: usize) -> BenchResult<Vec<BenchTenant>> {
        let started = match self.job.case.part {
            // Only where turns are resumed can a waiting session leave memory.
            Part::Waiting => setup::start_server_runtime(self.global).await?,
            _ => setup::start_runtime(self.global, ModelSetup::Load, FileEdits::Publish).await?,
        };
        let runtime = started.runtime;
        let open = async |index| {
            let (id, workspace) = self.tenant_id_and_workspace(index)?;
            let tenant = match self.job.case.part {
                Part::Scaling => runtime.tenant(id).model(InProcessModel),
                Part::Waiting => runtime.tenant(id).model(WritingModel),
                _ => runtime.tenant(id),
            };
            BenchTenant::new(Backend::Embedded(tenant.open().await?), &workspace)
        };
        let tenants =
            load::concurrently("opening tenants", count, load::SETUP_CONCURRENCY, open).await;
        self.runtime = Some(runtime);
        self.stats = ProcessStats::current_process();
        tenants
    }

    async fn spawn_servers(&mut self, count: usize, nodes: usize) -> BenchResult<Vec<BenchTenant>> {
        let runtime =
            setup::start_runtime(self.global, ModelSetup::Skip, FileEdits::Publish).await?.runtime;
        let create_token = async |index| {
            let (id, workspace) = self.tenant_id_and_workspace(index)?;
            let tokens = runtime.tenant(id).open().await?.tokens();
            Ok((tokens.create(UserRole::Admin, None).await?.0, workspace))
        };
        let tokens =
            load::concurrently("making tokens", count, load::SETUP_CONCURRENCY, create_token)
                .await?;
        runtime.shutdown().await?;

        let mut urls = Vec::new();
        for index in 0..nodes {
            let mut serve = onbook_command()?;
            if is_cluster(self.job.store.as_deref()) {
                serve.env("ONBOOK_HOME", self.home_of_node(index, count)?);
            }
            let (node, url) = spawn_server(serve).await?;
            urls.push(url.clone());
            self.stats.0.extend(node.id());
            self.nodes.push((node, url));
        }
        let tenant = |(token, workspace): (_, PathBuf)| {
            BenchTenant::new(
                Backend::Remote(RemoteTenant::new(&urls, token, self.job.options.http)),
                &workspace,
            )
        };
        tokens.into_iter().map(tenant).collect()
    }

    /// Creates a separate home for a cluster node. As on a machine of its own, the node shares only
    /// the workspaces, and must fetch each plugin from the store.
    fn home_of_node(&self, node: usize, tenants: usize) -> BenchResult<PathBuf> {
        let home = self.home.join(format!("node-{node}"));
        let mut settings = fs::read_to_string(self.home.join(config::FILE_NAME))?;
        for index in 0..tenants {
            let (id, workspace) = self.tenant_id_and_workspace(index)?;
            let workspace = serde_json::to_string(&workspace)?;
            settings += &format!("[tenants.{id}]\nworkspace = {workspace}\n");
        }
        fs::create_dir(&home)?;
        fs::write(home.join(config::FILE_NAME), settings)?;
        Ok(home)
    }

    async fn connect_to_servers(&self, count: usize) -> BenchResult<Vec<BenchTenant>> {
        let options = &self.job.options;
        let connect = async |index: usize| {
            let remote = RemoteTenant::new(&options.servers, options.tokens[index].clone(), false);
            let workspace = &options.workspaces[index % options.workspaces.len()];
            let tenant = BenchTenant::new(Backend::Remote(remote), workspace)?;
            tenant.claim_external().await?;
            Ok(tenant)
        };
        load::concurrently("checking tenants", count, load::SETUP_CONCURRENCY, connect).await
    }

    /// The id and workspace of one of this case's tenants. Creates the workspace if it is missing.
    fn tenant_id_and_workspace(&self, index: usize) -> BenchResult<(String, PathBuf)> {
        let id = format!("{}-{index}", self.job.tenant_prefix);
        let workspace = internal::folders::tenants(self.home).join(&id).join("workspace");
        fs::create_dir_all(&workspace)?;
        Ok((id, workspace))
    }

    /// Whether a plugin change reaches, and counts, all the sessions before it returns. Several
    /// processes on SQLite each catch up by themselves.
    pub fn has_one_barrier(&self) -> bool {
        self.nodes.len() < 2 || self.job.database(self.home).is_none()
    }

    /// How many statements its processes have sent to PostgreSQL, or NaN if that is not known.
    pub async fn statements(&self) -> BenchResult<f64> {
        let own = self.runtime.as_ref().and_then(internal::statement_count);
        let mut counts = Vec::from_iter(own.map(|count| count as f64));
        for (_, url) in &self.nodes {
            let mut socket = TcpStream::connect(url.trim_start_matches("http://")).await?;
            socket.write_all(b"GET /metrics HTTP/1.0\r\nhost: localhost\r\n\r\n").await?;
            let mut page = String::new();
            socket.read_to_string(&mut page).await?;
            let count =
                |line: &str| line.strip_prefix("onbook_store_statements_total ")?.parse().ok();
            counts.push(page.lines().find_map(count).unwrap_or(f64::NAN));
        }
        Ok(counts.into_iter().reduce(|sum, count| sum + count).unwrap_or(f64::NAN))
    }

    pub async fn close(self) -> BenchResult {
        // A store that outlives the run must not refer to a plugin whose files are deleted with the
        // scratch home.
        let store_outlives_run = self.job.deployment() == Deployment::External
            || self.job.store.as_ref().is_some_and(|url| url != "memory");
        for tenant in &self.tenants {
            tenant.delete_external_sessions().await?;
            if store_outlives_run {
                tenant.uninstall().await?;
            }
        }
        for (mut node, _) in self.nodes {
            node.kill().await?;
        }
        match self.runtime {
            Some(runtime) => Ok(runtime.shutdown().await?),
            None => Ok(()),
        }
    }
}

/// Runs `program` as a server on a free port, and returns its URL once it listens.
pub async fn spawn_server(mut program: Command) -> BenchResult<(Child, String)> {
    let mut server = program.args(["serve", "--listen", "127.0.0.1:0"]).spawn()?;
    let mut line = String::new();
    BufReader::new(server.stdout.as_mut().ok_or("no pipe")?).read_line(&mut line).await?;
    let url = line.trim().strip_prefix("listening on ").ok_or("a server did not start")?;
    Ok((server, url.to_owned()))
}
