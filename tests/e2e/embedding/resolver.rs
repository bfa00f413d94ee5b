//! `Resolver`, which supplies a tenant's settings on first use.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::future::join_all;
use onbook::{
    Error, ErrorCode, Resolver, Result, Runtime, Tenant, TenantBuilder, TenantId, async_trait,
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::error_code;

/// Follows one step per call, after a second. A step is `refuse`, `panic`, `hang`, `open`, or the
/// name of a workspace folder.
struct ScriptedResolver(Arc<Mutex<VecDeque<&'static str>>>);

#[async_trait]
impl Resolver for ScriptedResolver {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        let step = self.0.lock().pop_front().expect("the resolver was called too often");
        sleep(Duration::from_secs(1)).await;
        match step {
            "refuse" => Err(Error::new(ErrorCode::Forbidden, "no")),
            "panic" => panic!("on purpose"),
            "hang" => std::future::pending().await,
            "open" => Err(tenant.open().await.unwrap_err()),
            folder => Ok(tenant.workspace(format!("/{folder}/{id}"))),
        }
    }
}

async fn with_resolver(script: &[&'static str], test: impl AsyncFnOnce(&Runtime)) {
    let steps = Arc::new(Mutex::new(VecDeque::from(script.to_vec())));
    let builder = Runtime::builder().on_this_thread().resolver(ScriptedResolver(steps.clone()));
    let run = async { test(&builder.start().await.unwrap()).await };
    tokio::task::LocalSet::new().run_until(run).await;
    assert!(steps.lock().is_empty(), "the resolver was not called for every step");
}

fn workspace(tenant: Result<Tenant>) -> String {
    tenant.unwrap().workspace().unwrap().display().to_string()
}

#[tokio::test(start_paused = true)]
async fn concurrent_opens_share_one_resolve_and_a_failure_is_retried() {
    use ErrorCode::{Forbidden, Internal, InvalidInput};
    with_resolver(&["refuse", "panic", "hang", "open", "srv"], async |runtime| {
        for expected in
            [Some(Forbidden), Some(Internal), Some(Internal), Some(InvalidInput), None, None]
        {
            let opened = join_all((0..5).map(|_| runtime.tenant("acme").open())).await;
            assert_eq!(opened.into_iter().map(error_code).collect::<Vec<_>>(), [expected; 5]);
        }
        assert_eq!(workspace(runtime.tenant("acme").open().await), "/srv/acme");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_or_hung_resolve_does_not_block_others() {
    with_resolver(&["hang", "srv", "hang", "srv"], async |runtime| {
        let open_with_timeout = |id| timeout(Duration::from_millis(10), runtime.tenant(id).open());
        open_with_timeout("a").await.unwrap_err();
        let (first, second) =
            tokio::join!(biased; open_with_timeout("a"), runtime.tenant("a").open());
        assert_eq!((first.is_err(), workspace(second)), (true, "/srv/a".into()));
        let (hung, other) =
            tokio::join!(biased; runtime.tenant("b").open(), runtime.tenant("c").open());
        assert_eq!((hung.is_err(), workspace(other)), (true, "/srv/c".into()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_reset_resolves_again_and_changes_nothing_on_failure() {
    with_resolver(&["old", "refuse", "new"], async |runtime| {
        let acme = || runtime.tenant("acme");
        assert_eq!(workspace(acme().reset().workspace("/own").open().await), "/own");
        assert_eq!(error_code(acme().reset().open().await), Some(ErrorCode::Forbidden));
        assert_eq!(workspace(acme().open().await), "/own");
        assert_eq!(workspace(acme().reset().open().await), "/new/acme");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_the_resolver_rejects_can_be_deleted() {
    with_resolver(&["refuse"], async |runtime| runtime.delete_tenant("gone").await.unwrap()).await;
}
