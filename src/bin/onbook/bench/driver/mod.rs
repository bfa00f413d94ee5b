//! Onbook as the scenarios see it, through the embedding API or over ACP.

mod link;
mod session;
mod tenant;

use std::{
    fs,
    path::{Path, PathBuf},
};

use onbook::{Runtime, UserRole};
pub use session::Seats;
pub use tenant::Tenant;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::Child,
};

use self::tenant::{Backend, Remote};
use super::{
    Result,
    job::{Job, this_program},
    load,
    meter::Meter,
    mock::Immediate,
    options::Part,
    plan::{Place, is_cluster},
};
use crate::{config, global::Global, setup};

/// A running Onbook, with the tenants that a case needs.
pub struct Stage<'a> {
    pub job: &'a Job,
    pub home: &'a Path,
    pub tenants: Vec<Tenant>,
    /// Reads the processes that Onbook runs in.
    pub meter: Meter,
    runtime: Option<Runtime>,
    /// The servers that it has started, with their URLs.
    nodes: Vec<(Child, String)>,
}

impl<'a> Stage<'a> {
    pub async fn open(job: &'a Job, global: &'a Global) -> Result<Self> {
        let home = global.home.as_deref().ok_or("a case needs a home")?;
        let (tenants, meter) = (Vec::new(), Meter(Vec::new()));
        let mut stage = Self { job, home, tenants, meter, runtime: None, nodes: Vec::new() };
        let count = job.case.tenants(&job.options);
        stage.tenants = match job.place() {
            Place::InProcess => stage.embed(global, count).await?,
            Place::Spawned(nodes) => stage.spawn(global, count, nodes).await?,
            Place::Named => stage.visit(count).await?,
        };
        Ok(stage)
    }

    async fn embed(&mut self, global: &Global, count: usize) -> Result<Vec<Tenant>> {
        let runtime = setup::runtime(global, true).await?.runtime;
        let open = async |index| {
            let (id, workspace) = self.fresh(index)?;
            let tenant = match self.job.case.part {
                Part::Scaling => runtime.tenant(id).model(Immediate),
                _ => runtime.tenant(id),
            };
            Tenant::new(Backend::Embedded(tenant.open().await?), &workspace)
        };
        let tenants = load::each("opening tenants", count, load::AT_ONCE, open).await;
        (self.runtime, self.meter) = (Some(runtime), Meter::own());
        tenants
    }

    async fn spawn(&mut self, global: &Global, count: usize, nodes: usize) -> Result<Vec<Tenant>> {
        let runtime = setup::runtime(global, false).await?.runtime;
        let admit = async |index| {
            let (id, workspace) = self.fresh(index)?;
            let tokens = runtime.tenant(id).open().await?.tokens();
            Ok((tokens.create(UserRole::Admin, None).await?.0, workspace))
        };
        let admitted = load::each("making tokens", count, load::AT_ONCE, admit).await?;
        runtime.shutdown().await?;

        let mut urls = Vec::new();
        for index in 0..nodes {
            let mut serve = this_program()?;
            if is_cluster(self.job.store.as_deref()) {
                serve.env("ONBOOK_HOME", self.home_of_node(index, count)?);
            }
            let mut node = serve.args(["serve", "--listen", "127.0.0.1:0"]).spawn()?;
            let mut line = String::new();
            BufReader::new(node.stdout.as_mut().ok_or("no pipe")?).read_line(&mut line).await?;
            let url = line.trim().strip_prefix("listening on ").ok_or("a server did not start")?;
            urls.push(url.to_owned());
            self.meter.0.extend(node.id());
            self.nodes.push((node, url.to_owned()));
        }
        let tenant = |(token, workspace): (_, PathBuf)| {
            Tenant::new(Backend::Remote(Remote::new(&urls, token)), &workspace)
        };
        admitted.into_iter().map(tenant).collect()
    }

    /// As on a machine of its own, a node shares only the workspaces, and must fetch each plugin.
    fn home_of_node(&self, node: usize, tenants: usize) -> Result<PathBuf> {
        let home = self.home.join(format!("node-{node}"));
        let mut settings = fs::read_to_string(self.home.join(config::FILE_NAME))?;
        for index in 0..tenants {
            let (id, workspace) = self.fresh(index)?;
            let workspace = serde_json::to_string(&workspace)?;
            settings += &format!("[tenants.{id}]\nworkspace = {workspace}\n");
        }
        fs::create_dir(&home)?;
        fs::write(home.join(config::FILE_NAME), settings)?;
        Ok(home)
    }

    async fn visit(&self, count: usize) -> Result<Vec<Tenant>> {
        let options = &self.job.options;
        let visit = async |index: usize| {
            let remote = Remote::new(&options.servers, options.tokens[index].clone());
            let workspace = &options.workspaces[index % options.workspaces.len()];
            let tenant = Tenant::new(Backend::Remote(remote), workspace)?;
            tenant.borrow().await.map(|()| tenant)
        };
        load::each("checking tenants", count, load::AT_ONCE, visit).await
    }

    /// The id and workspace of a tenant that nobody has used.
    fn fresh(&self, index: usize) -> Result<(String, PathBuf)> {
        let id = format!("{}-{index}", self.job.tenants);
        let workspace = onbook_adapters::folders::tenants(self.home).join(&id).join("workspace");
        fs::create_dir_all(&workspace)?;
        Ok((id, workspace))
    }

    /// Whether a plugin change reaches, and counts, all the sessions before it returns. Several
    /// processes on SQLite each catch up by themselves.
    pub fn has_one_barrier(&self) -> bool {
        self.nodes.len() < 2 || self.job.database(self.home).is_none()
    }

    /// How many statements its processes have sent to PostgreSQL, or NaN if that is not known.
    pub async fn statements(&self) -> Result<f64> {
        let own = self.runtime.as_ref().and_then(onbook::internal::statement_count);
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

    pub async fn close(self) -> Result {
        // A store that stays must not name a plugin whose copy goes with the scratch home.
        let stays = self.job.place() == Place::Named
            || self.job.store.as_ref().is_some_and(|url| url != "memory");
        for tenant in &self.tenants {
            tenant.give_back().await?;
            if stays {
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
