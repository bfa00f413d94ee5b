//! Which tenants stay open.

use std::{sync::Arc, time::Duration};

use onbook::{
    Caller, Change, HookError, Limits, McpServer, Participant, Policy, Resolver, Result, Runtime,
    Session, SessionOptions, Tenant, TenantBuilder, TenantId, ToolUse, Verdict, async_trait,
};
use parking_lot::Mutex;
use tokio::{task::LocalSet, time::sleep};

use super::{paused::settle, plugin};
use crate::support::scratch::Scratch;

/// The tenants whose settings are in memory, in the order in which they were resolved.
#[derive(Clone, Default)]
struct Open(Arc<Mutex<Vec<TenantId>>>);

/// Lives as long as one tenant's settings.
struct Mark(Open, TenantId);

#[async_trait]
impl Resolver for Open {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        self.0.lock().push(id.clone());
        Ok(tenant.policy(Mark(self.clone(), id.clone())))
    }
}

#[async_trait]
impl Policy for Mark {
    async fn decide(&self, _: &Caller, _: &ToolUse) -> Result<Verdict, HookError> {
        Ok(Verdict::Usual)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.0.0.lock().retain(|id| *id != self.1);
    }
}

struct Bystander;

#[async_trait]
impl Participant for Bystander {
    fn name(&self) -> &str {
        "bystander"
    }

    async fn converge(&self, _: &Change) -> Result<(), HookError> {
        Ok(())
    }
}

struct Host {
    runtime: Runtime,
    open: Open,
    files: Scratch,
}

impl Host {
    async fn run(idle_tenants: usize, test: impl AsyncFnOnce(&Self)) {
        let open = Open::default();
        let files = Scratch::new();
        let mut limits = Limits::default();
        limits.idle_tenants = idle_tenants;
        let builder = Runtime::builder().on_this_thread().limits(limits).resolver(open.clone());
        let run =
            async { test(&Self { runtime: builder.start().await.unwrap(), open, files }).await };
        LocalSet::new().run_until(run).await;
    }

    async fn tenant(&self, id: &str) -> Tenant {
        self.runtime.tenant(id).open().await.unwrap()
    }

    async fn session(&self, id: &str) -> Session {
        let options = SessionOptions::new(self.files.project());
        self.tenant(id).await.sessions().create(options).await.unwrap()
    }

    /// Opens one more tenant, and says which are open then.
    async fn after(&self, id: &str) -> Vec<String> {
        self.tenant(id).await;
        settle().await;
        self.open.0.lock().iter().map(ToString::to_string).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn the_least_recently_needed_closes_and_returns_with_all_that_it_had() {
    Host::run(2, async |host| {
        host.tenant("a").await;
        host.tenant("b").await.plugins().install_from_memory(plugin("larch")).await.unwrap();
        let id = host.session("b").await.id().clone();
        sleep(Duration::from_secs(601)).await;
        assert_eq!(host.after("c").await, ["a", "b", "c"]);
        host.tenant("a").await;
        assert_eq!(host.after("d").await, ["a", "c", "d"]);

        let session = host.tenant("b").await.sessions().get(id).unwrap();
        let answer = session.prompt("Hi").await.unwrap().finish().await.unwrap().text;
        assert!(answer.contains("larch"), "{answer}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn memory_does_not_grow_with_the_tenants_that_have_been_seen() {
    Host::run(16, async |host| {
        for number in 0..500 {
            let open = host.after(&format!("t{number}")).await.len();
            assert!(open <= 17 + 17 / 8, "{open} are open");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_that_is_in_use_or_has_what_cannot_be_resolved_again_stays() {
    Host::run(0, async |host| {
        host.runtime.tenant("changed").max_sessions(1).open().await.unwrap();
        host.tenant("joined").await.plugins().join_barrier(Bystander);
        let served = host.session("served").await;
        served.set_mcp_servers([McpServer::stdio("s", "none", [""; 0])]);
        drop(served);
        let held = host.tenant("held").await;
        let heard = host.tenant("heard").await.plugins().changes();
        let followed = host.session("followed").await.subscribe().await.unwrap();
        sleep(Duration::from_secs(601)).await;
        host.session("live").await;
        let all = ["changed", "joined", "served", "held", "heard", "followed", "live", "x"];
        assert_eq!(host.after("x").await, all);

        drop((held, heard, followed));
        host.runtime.tenant("changed").reset().open().await.unwrap();
        sleep(Duration::from_secs(601)).await;
        host.after("y").await;
        assert_eq!(host.after("z").await, ["joined", "served", "z"]);
        assert!(!onbook::internal::is_tenant_open(&host.runtime, &"changed".parse().unwrap()));
    })
    .await;
}
