use std::{fmt, time::Duration};

use onbook_actors::{Engine, Expired};
use onbook_protocol::{Result, TenantId};

/// A job that deletes a tenant's old sessions, made by
/// [`Runtime::expire_sessions`](super::Runtime::expire_sessions).
#[must_use = "nothing is deleted until it is run"]
pub struct Expiry<'a> {
    engine: &'a Engine,
    tenant: Result<TenantId>,
    age: Duration,
    is_dry_run: bool,
    on_progress: Box<dyn FnMut(Expired) + Send + 'a>,
}

impl<'a> Expiry<'a> {
    pub(super) fn new(engine: &'a Engine, tenant: &str, age: Duration) -> Self {
        let on_progress = Box::new(|_| {});
        Self { engine, tenant: tenant.parse(), age, is_dry_run: false, on_progress }
    }

    /// Only counts the sessions, and deletes nothing.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Calls `callback` with the totals so far after each batch of sessions.
    pub fn on_progress(self, callback: impl FnMut(Expired) + Send + 'a) -> Self {
        Self { on_progress: Box::new(callback), ..self }
    }

    /// Runs the job and returns the totals.
    pub async fn run(self) -> Result<Expired> {
        self.engine.expire(&self.tenant?, self.age, self.is_dry_run, self.on_progress).await
    }
}

impl fmt::Debug for Expiry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expiry").field("age", &self.age).finish_non_exhaustive()
    }
}
