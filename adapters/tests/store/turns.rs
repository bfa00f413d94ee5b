//! The contract of `TurnStore`, and what backups, copies and lost commits do to unfinished turns.

use futures_util::future::join_all;
use onbook_actors::ports::{
    Batch, DueQuery, INTERRUPT_KEY, InputQuery, InputRow, Lease, PendingWork, SessionKey, Store,
    StoreError::{CatalogMoved, Fenced},
};
use onbook_protocol::{Seq, TenantId};

use crate::{
    NO_CATALOG, batch, catalog, contract::on_every_store, full_batch, key, records, tenant,
};

const NOW: i64 = 1000;
const LATER: Option<i64> = Some(NOW + 1);
const POLL: DueQuery = DueQuery {
    now_ms: NOW,
    includes_unowned: true,
    includes_own_due: false,
    skipped_tenants: &[],
    after: 0,
    limit: usize::MAX,
};
const POLL_OWN: DueQuery = DueQuery { includes_unowned: false, ..POLL };
const NONE: [&str; 0] = [];

/// Work that opens inputs, each with the body `KEY?`.
fn work(due_ms: Option<i64>, opened: &[&str]) -> PendingWork {
    let opened = opened.iter().map(|&key| (key.to_owned(), format!("{key}?"))).collect();
    PendingWork { due_ms, opened, ..PendingWork::default() }
}

fn with_work(after: Seq, work: PendingWork) -> Batch {
    Batch { pending: Some(work), ..batch(after, &["work"]) }
}

fn foreign_key(id: &str) -> SessionKey {
    SessionKey { tenant: "other".parse().expect("a valid id"), ..key(id) }
}

/// Stores a session that has two records.
async fn start(store: &impl Store, session: &SessionKey, work: PendingWork) -> Lease {
    let lease = store.create(session, full_batch(0, 1, "first")).await.expect("a new id");
    store.append(session, lease, with_work(1, work)).await.expect("an append");
    lease
}

async fn start_unowned(store: &impl Store, session: &SessionKey, work: PendingWork) {
    let lease = start(store, session, work).await;
    store.release(session, lease).await.expect("a release");
}

async fn due(store: &impl Store, query: DueQuery<'_>) -> Vec<String> {
    let page = store.due_sessions(query).await.expect("a poll");
    page.iter().map(|(_, key)| key.session.to_string()).collect()
}

fn all_inputs() -> InputQuery {
    InputQuery { limit: usize::MAX, ..InputQuery::default() }
}

/// The open inputs, each as `SESSION/KEY`.
async fn inputs(store: &impl Store, query: InputQuery) -> Vec<String> {
    let rows = store.open_inputs(&tenant(), query).await.expect("inputs");
    rows.iter().map(|row| format!("{}/{}", row.session, row.key)).collect()
}

/// The messages, each as `KEY=MESSAGE`.
async fn inbox(store: &impl Store, session: &SessionKey) -> Vec<String> {
    let rows = store.inbox(session).await.expect("an inbox");
    rows.iter().map(|(key, message)| format!("{key}={message}")).collect()
}

/// Stores the sessions that [`assert_interrupted`] looks at.
async fn start_unfinished_turns(store: &impl Store) {
    start_unowned(store, &key("waiting"), work(LATER, &["open", "answered"])).await;
    start_unowned(store, &key("idle"), work(None, &[])).await;
    start_unowned(store, &foreign_key("running"), work(Some(0), &[])).await;
    store.answer_input(&key("waiting"), "answered", "yes".into()).await.expect("an answer");
    store.post_request(&key("waiting"), "cancel", String::new()).await.expect("a request");
}

async fn assert_interrupted(store: &impl Store) {
    assert_eq!(due(store, POLL).await, ["waiting", "running"]);
    assert_eq!(inputs(store, all_inputs()).await, NONE);
    assert_eq!(inbox(store, &key("waiting")).await, ["cancel=", "interrupt="]);
    assert_eq!(inbox(store, &key("idle")).await, NONE);
    assert_eq!(inbox(store, &foreign_key("running")).await, ["interrupt="]);
}

on_every_store! {
    async fn pending_work_opens_and_closes_inputs(store, other) {
        let a = key("a");
        let lease = start(&store, &a, work(LATER, &["x", "é\0'"])).await;
        store.append(&a, lease, batch(2, &["no work"])).await?;
        let body = "é\0'?".into();
        let row = InputRow { session: a.session.clone(), key: "é\0'".into(), body, message: None };
        assert_eq!(other.input(&a, "é\0'").await?, Some(row.clone()));
        assert_eq!(other.input(&foreign_key("a"), "x").await?, None);

        let closed = vec!["x".into(), "unknown".into()];
        store.append(&a, lease, with_work(3, PendingWork { closed, ..work(LATER, &[]) })).await?;
        assert_eq!(other.open_inputs(&tenant(), all_inputs()).await?, [row]);
        assert_eq!(other.input(&a, "x").await?, None);
    }

    async fn an_input_that_is_opened_again_loses_its_old_answer(store, _) {
        let lease = start(&store, &key("a"), work(LATER, &["x"])).await;
        store.answer_input(&key("a"), "x", "yes".into()).await?;
        store.append(&key("a"), lease, with_work(2, work(LATER, &["x"]))).await?;
        assert_eq!(inbox(&store, &key("a")).await, NONE);
        assert_eq!(inputs(&store, all_inputs()).await, ["a/x"]);
    }

    async fn a_repeated_batch_is_fenced_and_changes_nothing(store, other) {
        let a = key("a");
        let lease = store.create(&a, batch(0, &["1"])).await?;
        let pending = PendingWork { closed: vec!["cancel".into()], ..work(Some(0), &["x"]) };
        let repeated = Batch { catalog: Some(NO_CATALOG), ..with_work(1, pending) };
        store.append(&a, lease, repeated.clone()).await?;
        other.answer_input(&a, "x", "yes".into()).await?;
        other.post_request(&a, "cancel", String::new()).await?;
        assert_eq!(store.append(&a, lease, repeated.clone()).await, Err(Fenced));

        other.put_catalog(&tenant(), NO_CATALOG, catalog(1, "c"), Vec::new()).await?;
        assert_eq!(store.append(&a, lease, repeated.clone()).await, Err(Fenced));
        assert_eq!(store.append(&a, lease, Batch { after: 2, ..repeated }).await, Err(CatalogMoved));
        assert_eq!(records(&other, "a").await?, "1 work");
        assert_eq!(inbox(&other, &a).await, ["cancel=", "x=yes"]);
    }

    async fn batches_that_share_a_commit_keep_their_own_work(store, _) {
        let mut appends = Vec::new();
        for (id, after, due_ms) in [("a", 2, Some(0)), ("b", 9, Some(0)), ("c", 2, None), ("d", 9, None)] {
            let lease = start(&store, &key(id), work(LATER, &["old"])).await;
            let pending = PendingWork { closed: vec!["old".into()], ..work(due_ms, &[id]) };
            appends.push((key(id), lease, with_work(after, pending)));
        }
        let results = join_all(appends.iter().map(|it| store.append(&it.0, it.1, it.2.clone()))).await;
        assert_eq!(results, [Ok(()), Err(Fenced), Ok(()), Err(Fenced)]);
        assert_eq!(inputs(&store, all_inputs()).await, ["a/a", "b/old", "c/c", "d/old"]);
        for (session, lease, _) in appends {
            store.release(&session, lease).await?;
        }
        assert_eq!(due(&store, POLL).await, ["a"]);
        assert_eq!(due(&store, DueQuery { now_ms: i64::MAX, ..POLL }).await, ["a", "b", "d"]);
    }

    async fn inputs_are_filtered_and_paged_in_byte_order(store, _) {
        for (id, user) in [("c", Some("ann\0")), ("a", Some("ann\0")), ("0", None), ("b", Some("bob"))] {
            let user = user.map(str::to_owned);
            start(&store, &key(id), PendingWork { user, ..work(LATER, &["x", "Y"]) }).await;
        }
        start(&store, &foreign_key("a"), work(LATER, &["foreign"])).await;
        let cases = [
            (None, None, None, 9, "0/Y 0/x a/Y a/x b/Y b/x c/Y c/x"),
            (None, None, None, 0, ""),
            (None, None, Some(("a", "Y")), 2, "a/x b/Y"),
            (None, Some("ann\0"), None, 3, "a/Y a/x c/Y"),
            (None, Some("ann\0"), Some(("a", "x")), 9, "c/Y c/x"),
            (None, Some("ann"), None, 9, ""),
            (Some("b"), None, None, 9, "b/Y b/x"),
            (Some("b"), None, Some(("a", "z")), 9, "b/Y b/x"),
            (Some("b"), None, Some(("c", "A")), 9, ""),
            (Some("b"), Some("bob"), Some(("b", "Y")), 9, "b/x"),
            (Some("b"), Some("ann\0"), None, 9, ""),
        ];
        for (session, user, after, limit, expected) in cases {
            let query = InputQuery {
                session: session.map(|id| key(id).session),
                user: user.map(str::to_owned),
                after: after.map(|(id, input)| (key(id).session, input.to_owned())),
                limit,
            };
            assert_eq!(inputs(&store, query.clone()).await.join(" "), expected, "{query:?}");
        }
    }

    async fn inputs_need_a_due_time_or_a_live_owner(store, other) {
        start_unowned(&store, &key("a"), work(None, &["x"])).await;
        start(&other, &key("b"), work(None, &["x"])).await;
        start(&store, &key("c"), work(None, &["x"])).await;
        start_unowned(&store, &key("d"), work(LATER, &["x"])).await;
        assert_eq!(inputs(&store, all_inputs()).await, ["b/x", "c/x", "d/x"]);
        other.close().await;
        assert_eq!(inputs(&store, InputQuery { limit: 2, ..all_inputs() }).await, ["c/x", "d/x"]);
        for (id, is_found) in [("a", false), ("b", false), ("c", true), ("d", true)] {
            assert_eq!(store.input(&key(id), "x").await?.is_some(), is_found, "{id}");
        }
    }

    async fn only_the_first_answer_counts(store, other) {
        let a = key("a");
        start(&store, &a, work(LATER, &["x", "y"])).await;
        let (mine, theirs) =
            tokio::join!(store.answer_input(&a, "x", "mine".into()), other.answer_input(&a, "x", "theirs".into()));
        let is_mine = mine?;
        assert_ne!(is_mine, theirs?);
        let first = if is_mine { "mine" } else { "theirs" };
        assert_eq!(store.input(&a, "x").await?.and_then(|row| row.message).as_deref(), Some(first));
        assert_eq!(inputs(&store, all_inputs()).await, ["a/y"]);

        assert!(!store.answer_input(&a, "unknown", "yes".into()).await?);
        assert!(!store.answer_input(&foreign_key("a"), "y", "yes".into()).await?);
        assert!(store.answer_input(&a, "y", String::new()).await?);
        assert!(!store.answer_input(&a, "y", "late".into()).await?);
    }

    async fn a_request_is_added_once_and_is_not_an_input(store, other) {
        let a = key("a");
        other.post_request(&a, "early", "1".into()).await?;
        start(&store, &a, work(LATER, &["x"])).await;
        for (key, message) in [("b", "1"), ("b", "2"), ("C", "é\0"), ("x", "3")] {
            other.post_request(&a, key, message.into()).await?;
        }
        assert_eq!(inbox(&store, &a).await, ["C=é\0", "b=1"]);
        assert_eq!(store.input(&a, "b").await?, None);
        assert!(!store.answer_input(&a, "b", "yes".into()).await?);

        store.clear_inbox(&foreign_key("a"), vec!["C".into()]).await?;
        store.clear_inbox(&a, vec!["b".into(), "x".into(), "unknown".into()]).await?;
        assert_eq!(inbox(&store, &a).await, ["C=é\0"]);
        assert_eq!(inputs(&store, all_inputs()).await, NONE);
    }

    async fn a_poll_finds_own_messages_and_unowned_work(store, other) {
        start(&store, &key("own-due"), work(Some(0), &[])).await;
        start(&store, &key("own-message"), work(Some(0), &[])).await;
        start(&other, &key("their-due"), work(Some(0), &[])).await;
        start(&other, &key("their-message"), work(None, &[])).await;
        start_unowned(&store, &foreign_key("due"), work(Some(NOW), &[])).await;
        start_unowned(&store, &key("waiting"), work(LATER, &["x"])).await;
        start_unowned(&store, &key("answered"), work(LATER, &["x"])).await;
        store.answer_input(&key("answered"), "x", "yes".into()).await?;
        for id in ["own-message", "their-message"] {
            store.post_request(&key(id), "cancel", String::new()).await?;
        }
        assert_eq!(due(&store, POLL_OWN).await, ["own-message"]);
        assert_eq!(due(&store, POLL).await, ["own-message", "due", "answered"]);
        assert_eq!(due(&other, POLL).await, ["their-message", "due", "answered"]);

        other.close().await;
        store.clear_inbox(&key("own-message"), vec!["cancel".into()]).await?;
        assert_eq!(due(&store, POLL_OWN).await, NONE);
        assert_eq!(due(&store, POLL).await, ["their-due", "their-message", "due", "answered"]);
    }

    async fn a_poll_is_paged_by_slot_and_names_each_session_once(store, _) {
        let mut expected = Vec::new();
        for (session, due_ms) in [(key("c"), 3), (foreign_key("b"), 2), (key("a"), 1)] {
            let lease = start(&store, &session, work(Some(due_ms), &[])).await;
            store.release(&session, lease).await?;
            for request in ["one", "two"] {
                store.post_request(&session, request, String::new()).await?;
            }
            expected.push((lease.slot, session));
        }
        assert_eq!(store.due_sessions(DueQuery { limit: 2, ..POLL }).await?, expected[..2]);
        assert_eq!(store.due_sessions(DueQuery { after: expected[1].0, ..POLL }).await?, expected[2..]);
    }

    async fn a_session_is_owned_by_any_live_connection(store, other) {
        start(&store, &key("mine"), work(None, &[])).await;
        start(&other, &key("theirs"), work(None, &[])).await;
        start_unowned(&store, &key("free"), work(None, &[])).await;
        for (id, is_owned) in [("mine", true), ("theirs", true), ("free", false), ("unknown", false)] {
            assert_eq!(store.is_owned(&key(id)).await?, is_owned, "{id}");
        }
        other.close().await;
        assert!(!store.is_owned(&key("theirs")).await?);
    }

    async fn a_poll_can_ask_for_its_own_sessions_that_are_due(store, other) {
        start(&store, &key("mine"), work(Some(0), &[])).await;
        start(&store, &key("later"), work(LATER, &[])).await;
        start(&other, &key("theirs"), work(Some(0), &[])).await;
        assert_eq!(due(&store, POLL).await, NONE);
        assert_eq!(due(&store, DueQuery { includes_own_due: true, ..POLL }).await, ["mine"]);
    }

    async fn a_poll_skips_the_tenants_that_it_names(store, _) {
        start_unfinished_turns(&store).await;
        let skipped = [tenant(), "other".parse()?];
        assert_eq!(due(&store, DueQuery { skipped_tenants: &skipped[..1], ..POLL }).await, ["running"]);
        assert_eq!(due(&store, DueQuery { skipped_tenants: &skipped[1..], ..POLL }).await, ["waiting"]);
        assert_eq!(due(&store, DueQuery { skipped_tenants: &skipped, ..POLL }).await, NONE);
    }

    async fn rows_go_with_their_session_or_tenant(store, _) {
        let sessions = [(key("deleted"), Some(0)), (key("expired"), None), (foreign_key("purged"), Some(0))];
        for (session, due_ms) in &sessions {
            start_unowned(&store, session, work(*due_ms, &["x"])).await;
            store.post_request(session, "cancel", String::new()).await?;
        }
        start_unowned(&store, &key("kept"), work(Some(0), &["x"])).await;
        store.delete(&key("deleted")).await?;
        let old = store.expiry_candidates(&tenant(), i64::MAX, None, 9).await?;
        assert_eq!(store.expire(&tenant(), old).await?, ["expired"]);
        store.purge(&"other".parse::<TenantId>()?).await?;

        for (session, _) in &sessions {
            store.create(session, batch(0, &["again"])).await?;
            assert_eq!(inbox(&store, session).await, NONE);
            assert!(!store.answer_input(session, "x", "yes".into()).await?);
        }
        assert_eq!(due(&store, POLL).await, ["kept"]);
        assert_eq!(inputs(&store, all_inputs()).await, ["kept/x"]);
    }

    async fn a_session_with_a_due_time_does_not_expire(store, _) {
        let lease = start(&store, &key("a"), work(None, &[])).await;
        let found = store.expiry_candidates(&tenant(), i64::MAX, None, 9).await?;
        // Without a record, the session is still as it was found.
        store.append(&key("a"), lease, Batch { records: Vec::new(), ..with_work(2, work(LATER, &[])) }).await?;
        assert_eq!(store.expire(&tenant(), found).await?, NONE);

        start_unowned(&store, &key("b"), work(None, &[])).await;
        let found = store.expiry_candidates(&tenant(), i64::MAX, None, 9).await?;
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.has_due_time)), [true, false]);
        assert_eq!(store.expire(&tenant(), found).await?, ["b"]);
    }
}

#[tokio::test]
async fn a_backup_has_interrupted_turns_whether_it_is_restored_or_opened() {
    use onbook_adapters::{
        Sqlite,
        backup::{BackupSource, back_up, restore},
    };

    let folder = tempfile::tempdir().unwrap();
    let [home, backup, restored] = ["home", "backup", "restored"].map(|it| folder.path().join(it));
    let file = home.join("onbook.db");
    let store = Sqlite::open(&file).unwrap();
    start_unfinished_turns(&store).await;
    let source = BackupSource { home: &home, store: &file, files: &[], with_workspaces: false };
    back_up(&source, &backup, &|_| {}).unwrap();
    restore(&backup, &restored, &|_| {}).unwrap();

    for copy in [restored, backup] {
        assert_interrupted(&Sqlite::open(copy.join("onbook.db")).unwrap()).await;
    }
    assert_eq!(inbox(&store, &key("waiting")).await, ["answered=yes", "cancel="]);
}

#[tokio::test]
async fn a_backup_interrupts_a_session_that_is_in_use_although_it_has_no_due_time() {
    use onbook_adapters::{
        Sqlite,
        backup::{BackupSource, back_up},
    };

    let folder = tempfile::tempdir().unwrap();
    let [home, backup] = ["home", "backup"].map(|it| folder.path().join(it));
    let file = home.join("onbook.db");
    let [store, ended] = [(); 2].map(|()| Sqlite::open(&file).unwrap());
    start(&store, &key("live"), work(None, &["x"])).await;
    ended.create(&key("left"), batch(0, &["1"])).await.unwrap();
    ended.close().await;
    let source = BackupSource { home: &home, store: &file, files: &[], with_workspaces: false };
    back_up(&source, &backup, &|_| {}).unwrap();

    let copy = Sqlite::open(backup.join("onbook.db")).unwrap();
    assert_eq!(inbox(&copy, &key("live")).await, ["interrupt="]);
    assert_eq!(inbox(&copy, &key("left")).await, NONE);
}

#[cfg(feature = "postgres")]
mod postgres {
    use onbook_actors::ports::{Cluster, TurnStore};
    use onbook_adapters::{Disk, Postgres, Sqlite, copy_to_postgres};
    use tokio_postgres::NoTls;

    use super::*;

    /// A schema on the scratch server. The stores' connections are named after it.
    struct ScratchSchema {
        server: String,
        name: String,
    }

    impl ScratchSchema {
        fn new() -> Self {
            let server = std::env::var("ONBOOK_TEST_POSTGRES_URL").expect("a scratch server's URL");
            Self { server, name: format!("test_{}", uuid::Uuid::new_v4().simple()) }
        }

        /// The lease is so long that no renewal happens during a test.
        fn url(&self) -> String {
            let Self { server, name } = self;
            format!("{server}?schema={name}&application_name={name}&lease_ms=600000")
        }

        async fn connect(&self) -> Postgres {
            Postgres::connect(&self.url()).await.expect("a store")
        }

        /// Runs `sql`, and ends the stores' connections as a restart or a failover would.
        async fn disconnect_after(&self, sql: &str) {
            let Self { server, name } = self;
            let (client, connection) =
                tokio_postgres::connect(server, NoTls).await.expect("a client");
            tokio::spawn(connection);
            let sql = format!(
                "SET search_path = {name}; {sql};
                 SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
                 WHERE application_name = '{name}'"
            );
            client.batch_execute(&sql).await.expect("valid SQL");
        }
    }

    #[tokio::test]
    #[ignore = "needs a scratch PostgreSQL server in ONBOOK_TEST_POSTGRES_URL"]
    async fn a_copy_has_interrupted_turns() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("onbook.db");
        let source = Sqlite::open(&file).unwrap();
        start_unfinished_turns(&source).await;
        source.post_request(&foreign_key("running"), INTERRUPT_KEY, String::new()).await.unwrap();
        source.close().await;

        let schema = ScratchSchema::new();
        for _ in 0..2 {
            let disk = Disk::new(None, Default::default());
            copy_to_postgres(&file, disk, &schema.url(), |_| {}).await.unwrap();
        }
        assert_interrupted(&schema.connect().await).await;
    }

    #[tokio::test]
    #[ignore = "needs a scratch PostgreSQL server in ONBOOK_TEST_POSTGRES_URL"]
    async fn pending_work_and_polls_add_no_counted_statement() {
        let store = ScratchSchema::new().connect().await;
        let before = store.statements();
        start(&store, &key("a"), work(Some(0), &["x"])).await;
        due(&store, POLL).await;
        assert_eq!(store.statements() - before, 2);
    }

    #[tokio::test]
    #[ignore = "needs a scratch PostgreSQL server in ONBOOK_TEST_POSTGRES_URL"]
    async fn lost_commits_interrupt_every_tenant_once() {
        let losses = [
            "UPDATE groups SET number = number - 1",
            "DELETE FROM groups; DELETE FROM nodes",
            "INSERT INTO removed_nodes SELECT node, number - 1, now() FROM groups;
             DELETE FROM groups; DELETE FROM nodes",
        ];
        for loss in losses {
            let schema = ScratchSchema::new();
            let store = schema.connect().await;
            start_unfinished_turns(&store).await;
            schema.disconnect_after(loss).await;
            assert_interrupted(&store).await;

            schema.disconnect_after("DELETE FROM inbox").await;
            assert_eq!(inbox(&store, &key("waiting")).await, NONE, "{loss}");
        }
    }

    #[tokio::test]
    #[ignore = "needs a scratch PostgreSQL server in ONBOOK_TEST_POSTGRES_URL"]
    async fn a_restored_dump_has_interrupted_turns_once() {
        let schema = ScratchSchema::new();
        start_unfinished_turns(&schema.connect().await).await;
        schema.disconnect_after("UPDATE onbook SET origin = 'another server'").await;
        assert_interrupted(&schema.connect().await).await;

        schema.disconnect_after("DELETE FROM inbox").await;
        assert_eq!(inbox(&schema.connect().await, &key("waiting")).await, NONE);
    }

    #[tokio::test]
    #[ignore = "needs a scratch PostgreSQL server in ONBOOK_TEST_POSTGRES_URL"]
    async fn a_claim_after_lost_commits_finds_the_interruption() {
        let schema = ScratchSchema::new();
        let store = schema.connect().await;
        start_unfinished_turns(&store).await;
        schema.disconnect_after("UPDATE groups SET number = number - 1").await;
        // The first claim may be what finds that its connection has ended.
        if store.claim(&key("idle")).await.is_err() {
            store.claim(&key("idle")).await.unwrap();
        }
        assert_interrupted(&schema.connect().await).await;
    }

    #[tokio::test]
    #[ignore = "needs a scratch PostgreSQL server in ONBOOK_TEST_POSTGRES_URL"]
    async fn lost_connections_and_a_lost_lease_interrupt_nothing() {
        let schema = ScratchSchema::new();
        let store = schema.connect().await;
        start_unfinished_turns(&store).await;
        let remove_node = "UPDATE nodes SET expires = now() - interval '1 second';
                           SELECT renew(version, 0, 7, 0, NULL, NULL) FROM onbook";
        for sql in ["", remove_node] {
            schema.disconnect_after(sql).await;
            assert_eq!(inbox(&store, &key("waiting")).await, ["answered=yes", "cancel="], "{sql}");
        }
    }
}
