//! Eviction of idle tenants.

use std::{sync::Arc, time::Duration};

use onbook::{
    Caller, Change, HookError, Limits, McpServer, Participant, Policy, Resolver, Result, Runtime,
    Session, SessionOptions, Tenant, TenantBuilder, TenantId, ToolUse, Verdict, async_trait,
};
use parking_lot::Mutex;
use tokio::{task::LocalSet, time::sleep};

use super::{paused::settle, plugin};
use crate::support::scratch::ScratchDir;

/// The tenants whose settings are in memory, in the order in which they were resolved.
#[derive(Clone, Default)]
struct OpenTenants(Arc<Mutex<Vec<TenantId>>>);

/// A policy that removes its tenant from [`OpenTenants`] when the tenant's settings are dropped.
struct DropGuard(OpenTenants, TenantId);

#[async_trait]
impl Resolver for OpenTenants {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        self.0.lock().push(id.clone());
        Ok(tenant.policy(DropGuard(self.clone(), id.clone())))
    }
}

#[async_trait]
impl Policy for DropGuard {
    async fn decide(&self, _: &Caller, _: &ToolUse) -> Result<Verdict, HookError> {
        Ok(Verdict::Usual)
    }
}

impl Drop for DropGuard {
    fn drop(&mut self) {
        self.0.0.lock().retain(|id| *id != self.1);
    }
}

struct NoopParticipant;

#[async_trait]
impl Participant for NoopParticipant {
    fn name(&self) -> &str {
        "bystander"
    }

    async fn converge(&self, _: &Change) -> Result<(), HookError> {
        Ok(())
    }
}

struct Fixture {
    runtime: Runtime,
    open: OpenTenants,
    files: ScratchDir,
}

impl Fixture {
    async fn run(idle_tenants: usize, test: impl AsyncFnOnce(&Self)) {
        let open = OpenTenants::default();
        let files = ScratchDir::new();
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

    /// Opens a tenant, and returns the ids of all open tenants.
    async fn open_tenants_after(&self, id: &str) -> Vec<String> {
        self.tenant(id).await;
        settle().await;
        self.open.0.lock().iter().map(ToString::to_string).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn the_least_recently_used_tenant_is_closed_and_reopens_with_its_data() {
    Fixture::run(2, async |fixture| {
        fixture.tenant("a").await;
        fixture.tenant("b").await.plugins().install_from_memory(plugin("larch")).await.unwrap();
        let id = fixture.session("b").await.id().clone();
        sleep(Duration::from_secs(601)).await;
        assert_eq!(fixture.open_tenants_after("c").await, ["a", "b", "c"]);
        fixture.tenant("a").await;
        assert_eq!(fixture.open_tenants_after("d").await, ["a", "c", "d"]);

        let session = fixture.tenant("b").await.sessions().get(id).unwrap();
        let answer = session.prompt("Hi").await.unwrap().finish().await.unwrap().text;
        assert!(answer.contains("larch"), "{answer}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_number_of_open_tenants_is_bounded() {
    Fixture::run(16, async |fixture| {
        for number in 0..500 {
            let open = fixture.open_tenants_after(&format!("t{number}")).await.len();
            assert!(open <= 17 + 17 / 8, "{open} are still open");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_tenant_in_use_or_with_runtime_settings_stays_open() {
    Fixture::run(0, async |fixture| {
        fixture.runtime.tenant("changed").max_sessions(1).open().await.unwrap();
        fixture.tenant("joined").await.plugins().join_barrier(NoopParticipant);
        let served = fixture.session("served").await;
        served.set_mcp_servers([McpServer::stdio("s", "none", [""; 0])]);
        drop(served);
        let held = fixture.tenant("held").await;
        let plugin_changes = fixture.tenant("heard").await.plugins().changes();
        let subscription = fixture.session("followed").await.subscribe().await.unwrap();
        sleep(Duration::from_secs(601)).await;
        fixture.session("live").await;
        let all = ["changed", "joined", "served", "held", "heard", "followed", "live", "x"];
        assert_eq!(fixture.open_tenants_after("x").await, all);

        drop((held, plugin_changes, subscription));
        fixture.runtime.tenant("changed").reset().open().await.unwrap();
        sleep(Duration::from_secs(601)).await;
        fixture.open_tenants_after("y").await;
        assert_eq!(fixture.open_tenants_after("z").await, ["joined", "served", "z"]);
        assert!(!onbook::internal::is_tenant_open(&fixture.runtime, &"changed".parse().unwrap()));
    })
    .await;
}
