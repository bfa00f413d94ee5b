use std::path::PathBuf;

use onbook_actors::{MetricsSnapshot, TenantHandle};
#[cfg(feature = "server")]
use onbook_protocol::{CallId, Limits, McpServer, PluginUpdates, Profile, ToolCall, ToolUse};
use onbook_protocol::{ErasedUser, Identity, Mode, Result, TenantId, UsageQuery, UsageTotal, Via};

#[cfg(feature = "server")]
use super::cluster_node::ClusterNode;
use super::{inputs::Inputs, plugins::Plugins, sessions::Sessions, tokens::Tokens};

/// The owner of a set of sessions, plugins and keys. No tenant can see another's.
#[derive(Clone)]
pub struct Tenant {
    pub(super) handle: TenantHandle,
}

impl Tenant {
    /// The tenant's id.
    pub fn id(&self) -> &TenantId {
        self.handle.id()
    }

    /// The tenant's sessions.
    pub fn sessions(&self) -> Sessions {
        Sessions { tenant: self.handle.clone() }
    }

    /// The tenant's plugins.
    pub fn plugins(&self) -> Plugins {
        Plugins { tenant: self.handle.clone(), author: Via::Host.into() }
    }

    /// What the tenant's turns wait for.
    pub fn inputs(&self) -> Inputs {
        Inputs { tenant: self.handle.clone() }
    }

    /// The tenant's access tokens.
    pub fn tokens(&self) -> Tokens {
        Tokens { tenant: self.handle.clone() }
    }

    /// Adds up the tenant's model requests and their tokens. The totals are sorted by day, user,
    /// session and model.
    ///
    /// Every request counts once, whichever process made it. That includes subagents, summaries,
    /// failed attempts, and requests that were reverted or whose session has been deleted.
    ///
    /// ```
    /// use onbook::{Runtime, SessionOptions, UsageGroup, UsageQuery};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> onbook::Result<()> {
    /// let runtime = Runtime::builder().start().await?;
    /// let acme = runtime.tenant("acme").open().await?;
    /// let session = acme.sessions().create(SessionOptions::new(".").user("ann")).await?;
    /// session.prompt("Hello").await?.finish().await?;
    ///
    /// let totals = acme.usage(UsageQuery::by([UsageGroup::User])).await?;
    /// assert_eq!((totals[0].user.as_deref(), totals[0].requests), (Some("ann"), 1));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageTotal>> {
        self.handle.store().usage(query).await
    }

    /// The modes that the tenant's sessions can be in.
    pub fn modes(&self) -> Vec<Mode> {
        self.handle.runtime().rules().modes.to_vec()
    }

    /// The names of the profiles of the host, the tenant and its plugins. A project can add more.
    pub fn profiles(&self) -> Vec<String> {
        self.handle.profiles()
    }

    /// The names of the models that the tenant's sessions can use. The first is the default.
    pub fn models(&self) -> Vec<String> {
        self.handle.config().models().map(|model| model.name().to_owned()).collect()
    }

    /// The folder that the tenant is confined to, if any.
    pub fn workspace(&self) -> Option<PathBuf> {
        self.handle.config().workspace.tenant_boundary().map(PathBuf::from)
    }

    /// The folder that a client of this user is confined to. This creates it if it is missing.
    ///
    /// It is under `users/` in the workspace or, for the `default` tenant, in `tenants/default/workspace/`
    /// in the home. With neither, this fails with `forbidden`.
    pub async fn user_folder(&self, user: &str) -> Result<PathBuf> {
        Identity::check_name(user)?;
        self.handle.user_folder(user).await
    }

    /// Deletes a user's sessions, tokens and folder, and takes the name off the usage and the plugins'
    /// history. The tenant's totals stay. If this fails, it can be run again.
    pub async fn erase_user(&self, user: &str) -> Result<ErasedUser> {
        self.handle.erase_user(user).await
    }
}

/// For the server, and public only for Onbook's own tests. Not part of the stable API.
#[doc(hidden)]
impl Tenant {
    /// The tenant's counters since this process opened it.
    pub fn metrics(&self) -> MetricsSnapshot {
        self.handle.metrics()
    }

    /// Completes when this runtime starts to delete the tenant.
    pub async fn deleted(&self) {
        self.handle.deleted().await;
    }
}

/// For ACP and the server.
#[cfg(feature = "server")]
impl Tenant {
    /// The runtime's limits.
    pub(crate) fn limits(&self) -> &Limits {
        &self.handle.runtime().config.settings.limits
    }

    /// See [`TenantBuilder::max_connections`](super::TenantBuilder::max_connections).
    pub(crate) fn max_connections(&self) -> Option<usize> {
        self.handle.config().max_connections
    }

    /// See [`TenantBuilder::plugin_updates`](super::TenantBuilder::plugin_updates).
    pub(crate) fn fixed_plugin_updates(&self) -> Option<PluginUpdates> {
        self.handle.config().plugin_updates
    }

    /// Whether a client with the `user` role may choose this profile.
    pub(crate) fn is_profile_for_users(&self, name: &str) -> bool {
        name == Profile::DEFAULT || self.handle.is_own_profile(name)
    }

    /// Whether the host has listed the hosts that the tenant may reach.
    pub(crate) fn has_allowed_hosts(&self) -> bool {
        self.handle.config().allowed_hosts.is_some()
    }

    /// Whether the host or a plugin has an MCP server whose tools are named like those of `server`.
    pub(crate) fn has_server_like(&self, server: &McpServer) -> bool {
        self.handle.has_server_like(server)
    }

    /// Whether the runtime refuses new turns because it is about to shut down.
    pub(crate) fn is_draining(&self) -> bool {
        self.handle.runtime().is_draining()
    }

    /// The runtime as a cluster node, if its store is one that several machines can share.
    pub(crate) fn cluster(&self) -> Option<ClusterNode<'_>> {
        Some(ClusterNode { cluster: self.handle.runtime().store.cluster()? })
    }

    /// Describes a past tool call for display, using the tools that the tenant has now.
    pub(crate) fn describe_call(
        &self,
        id: &CallId,
        name: &str,
        arguments: &str,
        cwd: &std::path::Path,
    ) -> ToolUse {
        let call = ToolCall { id: id.clone(), name: name.into(), arguments: arguments.into() };
        self.handle.describe(&call, cwd)
    }
}
