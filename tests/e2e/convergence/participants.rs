//! Change listeners and barrier participants.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use onbook::{
    Change, ChangeKind, ErrorCode, HookError, Mutation, OnStale, Participant, Report, async_trait,
};
use parking_lot::Mutex;

use super::{
    bound_markers,
    paused::{DEADLINE, PausedEnv, timed},
};
use crate::support::faults::Op;

type Work = BoxFuture<'static, Result<(), HookError>>;

struct FnParticipant(&'static str, Box<dyn Fn(Change) -> Work + Send + Sync>);

#[async_trait]
impl Participant for FnParticipant {
    fn name(&self) -> &str {
        self.0
    }

    async fn converge(&self, change: &Change) -> Result<(), HookError> {
        self.1(change.clone()).await
    }
}

fn add_participant<F: Future<Output = Result<(), HookError>> + Send + 'static>(
    env: &PausedEnv,
    name: &'static str,
    work: impl Fn(Change) -> F + Send + Sync + 'static,
) {
    env.tenant
        .plugins()
        .join_barrier(FnParticipant(name, Box::new(move |change| work(change).boxed())));
}

/// Each diagnostic's code, with the participant that it names.
fn diagnostic_codes(report: &Report) -> Vec<(&str, &str)> {
    let found = report.diagnostics.iter();
    found.map(|found| (&*found.code, found.message.split(' ').nth(1).unwrap())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_mutation_waits_for_participants_concurrently() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let done = Arc::new(Mutex::new(Vec::new()));
        for name in ["one", "two"] {
            let done = done.clone();
            add_participant(env, name, move |change| {
                let done = done.clone();
                async move {
                    tokio::time::sleep(DEADLINE / 2).await;
                    done.lock().push(change.generation);
                    Ok(())
                }
            });
        }
        let (report, waited) = timed(env.install_test_plugin(1)).await;
        assert_eq!((waited, report.diagnostics), (DEADLINE / 2, vec![]));

        env.install_test_plugin(1).await;
        assert_eq!(*done.lock(), [1, 1], "participants must not be called when nothing changed");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn hung_failing_and_panicking_participants_are_reported_and_stop_nothing() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        add_participant(env, "hung", |_| std::future::pending());
        add_participant(env, "failing", |_| async { Err("no index".into()) });
        add_participant(env, "panicking", |_| async { panic!("a host's bug") });
        add_participant(env, "sound", |_| async { Ok(()) });
        let session = env.session().await;

        for version in 1..=2 {
            let (report, waited) = timed(env.install_test_plugin(version)).await;
            assert_eq!((waited, report.converged), (DEADLINE, 1));
            let expected = [
                ("participant-late", "hung"),
                ("participant-failed", "failing"),
                ("participant-failed", "panicking"),
            ];
            assert_eq!(diagnostic_codes(&report), expected);
            assert!(report.diagnostics[1].message.contains("no index"));
            assert_eq!(bound_markers(&session).await, [format!("skill{version} text{version}")]);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_participant_may_read_plugins_and_gets_an_error_if_it_mutates() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let plugins = env.tenant.plugins();
        let got = Arc::new(Mutex::new(None));
        let shared = got.clone();
        add_participant(env, "meddler", move |_| {
            let plugins = plugins.clone();
            let got = shared.clone();
            async move {
                let listed = plugins.list().await?.generation;
                let refused = plugins.disable("kit").await.map_err(|error| error.code());
                *got.lock() = Some((listed, refused));
                Ok(())
            }
        });

        assert_eq!(timed(env.install_test_plugin(1)).await.1, Duration::ZERO);
        assert_eq!(*got.lock(), Some((1, Err(ErrorCode::Busy))));
        assert!(env.tenant.plugins().list().await.unwrap().plugins[0].enabled);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_reload_notifies_at_commit_and_a_listener_may_mutate() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let plugins = env.tenant.plugins();
        let session = env.session().await;
        env.install_test_plugin(1).await;
        env.files.test_plugin(2);
        let mut changes = plugins.changes();
        let hold = env.faults.hold(Op::Append);
        let listen = async {
            let received = (changes.next().await.unwrap(), bound_markers(&session).await);
            hold.release();
            plugins.disable("kit").await.unwrap();
            received
        };
        let (report, (change, meanwhile)) = tokio::join!(plugins.reload(), listen);

        assert_eq!(change, Change::new(2, ChangeKind::Catalog, Mutation::Reload));
        assert_eq!(meanwhile, ["skill1 text1"]);
        assert_eq!(report.unwrap().converged, 1);
        assert_eq!(bound_markers(&session).await, [""]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn reads_wait_for_neither_a_convergence_nor_a_slow_source() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let plugins = env.tenant.plugins();
        env.session().await;
        for (version, op) in [(1, Op::Append), (2, Op::ReadPlugin)] {
            let hold = env.faults.hold(op);
            let read = async {
                hold.reached().await;
                let both = async { tokio::try_join!(plugins.list(), plugins.instructions()) };
                let (read, waited) = timed(both).await;
                hold.release();
                let (list, texts) = read.unwrap();
                (list.generation, texts[0].1.clone(), waited)
            };
            let (_, read) = tokio::join!(env.install_test_plugin(version), read);
            assert_eq!(read, (1, "@text1".to_owned(), Duration::ZERO));
        }
    })
    .await;
}
