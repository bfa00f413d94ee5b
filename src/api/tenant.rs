use std::path::PathBuf;

use onbook_protocol::{Mode, Result, TenantId, UsageQuery, UsageTotal, Via};

use super::{plugins::Plugins, sessions::Sessions};

/// The owner of sessions, plugins and keys. No tenant can see another's.
#[derive(Clone)]
pub struct Tenant(pub(crate) onbook_actors::TenantHandle);

impl Tenant {
    /// Its id.
    pub fn id(&self) -> &TenantId {
        self.0.id()
    }

    /// Its sessions.
    pub fn sessions(&self) -> Sessions {
        Sessions(self.0.clone())
    }

    /// Its plugins.
    pub fn plugins(&self) -> Plugins {
        Plugins(self.0.clone(), Via::Host.into())
    }

    /// What its model requests have cost, in order of day, user, session and model.
    ///
    /// Every request counts once, whichever process made it: also those of subagents, summaries
    /// and failed attempts, and those that were reverted or whose session is gone.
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
        self.0.archive().usage(query).await
    }

    /// The modes that its sessions can be in.
    pub fn modes(&self) -> Vec<Mode> {
        self.0.host().modes.to_vec()
    }

    /// The names of the models that its sessions can choose, the usual one first.
    pub fn models(&self) -> Vec<String> {
        self.0.config().models().map(|model| model.name().to_owned()).collect()
    }

    /// Fails as a session would that was asked to enter this mode.
    #[doc(hidden)]
    pub fn check_mode(&self, id: &str) -> Result<()> {
        self.0.host().mode(id).map(drop)
    }

    /// What it has done since it was opened.
    #[doc(hidden)]
    pub fn meter(&self) -> onbook_actors::MetricsSnapshot {
        self.0.meter()
    }

    /// Ends when this runtime begins to delete the tenant.
    #[doc(hidden)]
    pub async fn closed(&self) {
        self.0.deleted().await;
    }

    /// The folder that it is confined to, if there is one.
    pub fn workspace(&self) -> Option<PathBuf> {
        self.0.config().workspace.clone()
    }
}
