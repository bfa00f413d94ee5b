//! The store contract for tenant data: listing filters, quotas, usage, tokens and documents.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use onbook_actors::ports::{
    Batch, ListQuery, SessionKey, Store,
    StoreError::{Exists, Fenced, Full, NotFound},
    StoredCatalog, StoredListing, StoredToken, TokenCounts, UsageCharge,
};
use onbook_protocol::{Cost, Day, Hash, TenantId, Usage, UsageGroup, UsageQuery, UsageTotal};

use crate::{
    NO_CATALOG, batch, catalog, contract::on_every_store, full_batch, key, listed, records,
    stored_texts, tenant,
};

/// A batch that records usage on `day` of January 1970: `input` tokens in, 1 cached and 2 out.
fn charged(after: u64, day: i32, user: Option<&str>, model: &str, input: u64) -> Batch {
    let user = user.map(Into::into);
    let usage = Usage::new(input, 1, 2);
    let charge = UsageCharge { day: january(day), user, model: model.into(), usage };
    Batch { charge: Some(charge), ..batch(after, &["x"]) }
}

fn january(day: i32) -> Day {
    Day::numbered(day - 1)
}

/// Formats each total as its groups, followed by requests, input, cached and output.
async fn totals(store: &impl Store, tenant: &TenantId, query: UsageQuery) -> String {
    let mut totals = store.usage(tenant, query, usize::MAX).await.expect("totals");
    totals.sort();
    let line =
        |UsageTotal { day, user, session_id, model, requests, input, cached, output, .. }| {
            let groups =
                [day.map(|it| it.to_string()), user, session_id.map(|it| it.to_string()), model];
            let groups: String = groups.into_iter().flatten().map(|group| group + " ").collect();
            format!("{groups}{requests}:{input}/{cached}/{output}")
        };
    totals.into_iter().map(line).collect::<Vec<_>>().join(", ")
}

fn token(tenant: &TenantId, id: &str) -> StoredToken {
    StoredToken { tenant: tenant.clone(), id: id.into(), body: format!("{id} of {tenant}") }
}

fn at_most(sessions: usize) -> Batch {
    Batch { max_sessions: Some(sessions), ..batch(0, &["1"]) }
}

on_every_store! {
    async fn cache_writes_and_reasoning_add_up_and_one_estimate_marks_its_group(store, _other) {
        let lease = store.create(&key("a"), batch(0, &["1"])).await?;
        for (after, (model, estimated)) in (1..).zip([("m", false), ("m", true), ("m", false), ("n", false)]) {
            let mut usage = Usage::new(10, 1, 5).with_cache_write(2).with_reasoning(3);
            usage.estimated = estimated;
            let charge = UsageCharge { day: january(1), user: None, model: model.into(), usage };
            store.append(&key("a"), lease, Batch { charge: Some(charge), ..batch(after, &["x"]) }).await?;
        }
        for (query, expected) in [
            (UsageQuery::default(), (8, 12, true)),
            (UsageQuery::default().model("m"), (6, 9, true)),
            (UsageQuery::default().model("n"), (2, 3, false)),
        ] {
            let total = store.usage(&key("a").tenant, query, 1).await?.remove(0);
            assert_eq!((total.cache_write, total.reasoning, total.estimated), expected);
        }
    }

    async fn listings_are_filtered_by_exact_bytes(store, other) {
        for (updated_ms, (id, user, cwd, title)) in (0..).zip([
            ("a", Some("ann"), "/x", "100% done"),
            ("b", Some("ann\0"), "/x/y", "a_b\0c"),
            ("c", None, "/x", "100 done"),
            ("d", Some(""), "/y", "axb"),
            ("e", Some("ann"), "/y", "it's done"),
        ]) {
            let user = user.map(Into::into);
            let cwd = cwd.into();
            let title = title.into();
            let listing = Some(StoredListing { updated_ms, user, cwd, title, body: id.into() });
            store.create(&key(id), Batch { listing, ..batch(0, &["1"]) }).await?;
        }
        let page = |user: Option<&str>, cwd: Option<&str>, search: Option<&str>| ListQuery {
            after: None,
            limit: 9,
            user: user.map(Into::into),
            cwd: cwd.map(Into::into),
            search: search.map(Into::into),
        };
        for (page, expected) in [
            (page(Some("ann"), None, None), "ea"),
            (page(Some("ann\0"), None, None), "b"),
            (page(Some(""), None, None), "d"),
            (page(Some("a%"), None, None), ""),
            (page(None, Some("/x"), None), "ca"),
            (page(Some("ann"), Some("/y"), None), "e"),
            (page(None, None, Some("")), "edcba"),
            (page(None, None, Some("%")), "a"),
            (page(None, None, Some("a_b")), "b"),
            (page(None, None, Some("\0c")), "b"),
            (page(Some("ann"), Some("/y"), Some("'")), "e"),
            (ListQuery { limit: 2, ..page(None, None, Some("done")) }, "ec"),
            (ListQuery { after: Some((4, key("e").session)), ..page(Some("ann"), None, None) }, "a"),
        ] {
            assert_eq!(other.list(&tenant(), page.clone()).await?.concat(), expected, "{page:?}");
        }
        assert_eq!(other.listing(&key("a")).await?, "a");
        let theirs = SessionKey { tenant: "acme".parse()?, ..key("a") };
        assert_eq!(other.listing(&theirs).await, Err(NotFound));
        store.delete(&key("a")).await?;
        assert_eq!(other.listing(&key("a")).await, Err(NotFound));
        assert_eq!(other.list(&tenant(), page(Some("ann"), None, None)).await?, ["e"]);
    }

    async fn concurrent_creates_never_exceed_the_session_quota(store, other) {
        store.create(&SessionKey { tenant: "acme".parse()?, ..key("a") }, at_most(1)).await?;
        store.create(&key("a"), batch(0, &["1"])).await?;
        let keys: Vec<_> = (0..20).map(|n| key(&format!("s{n}"))).collect();
        let racers = keys.iter().zip([&store, &other].into_iter().cycle());
        let results = join_all(racers.map(|(key, store)| store.create(key, at_most(5)))).await;
        let refusals: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        assert_eq!(refusals, vec![Full(5); 16]);

        assert_eq!(store.create(&key("a"), at_most(5)).await, Err(Exists));
        store.delete(&key("a")).await?;
        other.create(&key("b"), at_most(5)).await?;
        assert_eq!(store.create(&key("c"), at_most(5)).await, Err(Full(5)));
    }

    async fn usage_is_committed_with_its_batch_and_survives_session_deletion(store, other) {
        use UsageGroup::{Day, Model, Session, User};

        let a = key("a");
        let b = key("b");
        let ann = Some("ann");
        let lease = store.create(&a, charged(0, 1, ann, "big", 10)).await?;
        store.append(&a, lease, charged(1, 1, ann, "big", 20)).await?;
        store.append(&a, lease, charged(2, 2, ann, "small", 40)).await?;
        assert_eq!(store.append(&a, lease, charged(2, 2, ann, "small", 999)).await, Err(Fenced));
        let lease = store.create(&b, charged(0, 3, None, "big", 80)).await?;
        store.append(&b, lease, charged(1, 3, None, "big", 160)).await?;
        store.delete(&a).await?;

        let all = UsageQuery::default;
        for (query, expected) in [
            (all(), "5:310/5/10"),
            (UsageQuery::by([User]), "2:240/2/4, ann 3:70/3/6"),
            (UsageQuery::by([Model, Session]), "a big 2:30/2/4, a small 1:40/1/2, b big 2:240/2/4"),
            (UsageQuery::by([Day]).user("ann"), "1970-01-01 2:30/2/4, 1970-01-02 1:40/1/2"),
            (all().session(&a.session).model("big"), "2:30/2/4"),
            (all().session(&b.session).user("ann"), ""),
            (all().from(january(2)), "3:280/3/6"),
            (all().from(january(2)).to(january(2)), "1:40/1/2"),
        ] {
            assert_eq!(totals(&other, &tenant(), query).await, expected);
        }
        assert_eq!(other.usage(&tenant(), UsageQuery::by([Day]), 2).await?.len(), 2);
        assert_eq!(other.spent(&tenant(), None, january(1)..january(3)).await?.tokens, 76);
        assert_eq!(other.spent(&tenant(), None, january(3)..january(9)).await?.tokens, 244);
        assert_eq!(other.spent(&"acme".parse()?, None, january(1)..january(9)).await?.tokens, 0);
        assert_eq!(totals(&other, &"acme".parse()?, all()).await, "");
    }

    async fn erasing_a_user_deletes_the_sessions_of_any_owner_and_keeps_the_totals(store, other) {
        let of = |user: &str, after, cost: Option<u64>| {
            let mut batch = charged(after, 1, Some(user), "big", 10);
            batch.charge.as_mut().expect("a charge").usage.cost = cost.map(Cost::from_billionths);
            let listing = StoredListing { user: Some(user.into()), body: user.into(), ..StoredListing::default() };
            Batch { listing: Some(listing), ..batch }
        };
        let lease = store.create(&key("a"), of("ann", 0, None)).await?;
        store.append(&key("a"), lease, of("ann", 1, Some(5))).await?;
        store.append(&key("a"), lease, of("ann", 2, None)).await?;
        store.create(&key("b"), of("bob", 0, Some(7))).await?;
        store.create(&key("fork"), full_batch(0, 1, "fork")).await?;
        let forks = [key("fork").session];
        let spent = async |user| {
            let spent = other.spent(&tenant(), user, january(1)..january(2)).await.expect("it is read");
            (spent.tokens, spent.cost.billionths())
        };
        assert_eq!([spent(Some("ann")).await, spent(None).await], [(36, 5), (48, 12)]);

        assert!(other.erase_user(&"acme".parse()?, "ann", &forks).await?.is_empty());
        assert_eq!(other.erase_user(&tenant(), "ann", &forks).await?, [key("a").session, key("fork").session]);
        assert!(other.erase_user(&tenant(), "ann", &forks).await?.is_empty());
        other.remove_remains().await?;
        assert_eq!(store.append(&key("a"), lease, of("ann", 3, None)).await, Err(Fenced));
        assert_eq!(listed(&store, &tenant()).await, ["bob"]);
        assert_eq!([spent(Some("ann")).await, spent(None).await], [(0, 0), (48, 12)]);
        let by_user = store.usage(&tenant(), UsageQuery::by([UsageGroup::User]), 9).await?;
        let by_user = by_user.into_iter().map(|it| (it.user, it.requests, it.cost.map(Cost::billionths)));
        assert_eq!(BTreeSet::from_iter(by_user), [(None, 3, Some(5)), (Some("bob".into()), 1, Some(7))].into());
    }

    async fn only_the_owning_tenant_can_revoke_a_token(store, other) {
        let ours = tenant();
        let theirs = "acme".parse()?;
        let hash = Hash::of(b"secret");
        assert_eq!(other.token_counts().await?, TokenCounts::default());
        store.add_token(hash, token(&ours, "a")).await?;
        assert_eq!(store.add_token(hash, token(&theirs, "b")).await, Err(Exists));
        assert_eq!(store.add_token(Hash::of(b"new"), token(&ours, "a")).await, Err(Exists));
        assert_eq!(store.revoke_token(&theirs, "a").await, Err(NotFound));
        assert_eq!(store.revoke_token(&ours, "a\0").await, Err(NotFound));
        assert_eq!(other.token(hash).await?, Some(token(&ours, "a")));
        assert_eq!(other.tokens(&ours).await?, [token(&ours, "a")]);
        assert_eq!(other.tokens(&theirs).await?, []);

        other.revoke_token(&ours, "a").await?;
        assert_eq!((store.token(hash).await?, store.tokens(&ours).await?), (None, vec![]));
        assert_eq!(store.token_counts().await?, TokenCounts { added: 1, revoked: 1 });
    }

    async fn a_collection_is_read_in_descending_key_order(store, other) {
        let ours = tenant();
        for (key, body) in [("b", "old"), ("é", "3"), ("B", "1"), ("b", "2"), ("c", "gone")] {
            store.put_document(&ours, "notes", key.into(), Some(body.into())).await?;
        }
        store.put_document(&ours, "notes", "c".into(), None).await?;
        store.put_document(&ours, "others", "b".into(), None).await?;
        store.put_document(&ours, "others", "x".into(), Some("x".into())).await?;
        store.put_document(&"acme".parse()?, "notes", "x".into(), Some("x".into())).await?;
        for (before, expected) in [(None, "é3b2"), (Some("b"), "B1"), (Some("B"), "")] {
            let page = other.documents(&ours, "notes", before.map(Into::into), 2).await?;
            assert_eq!(page.into_iter().map(|(key, body)| key + &body).collect::<String>(), expected);
        }
    }

    async fn purge_deletes_all_data_of_one_tenant_only(store, other) {
        let ours = key("a");
        let theirs = SessionKey { tenant: "acme".parse()?, ..key("a") };
        let hash = |tenant: &TenantId| Hash::of(tenant.as_str().as_bytes());
        let mut leases = Vec::new();
        for key @ SessionKey { tenant, .. } in [&ours, &theirs] {
            let charge = charged(0, 1, None, "big", 10).charge;
            leases.push(store.create(key, Batch { charge, ..full_batch(0, 1, "one") }).await?);
            store.put_catalog(tenant, NO_CATALOG, catalog(1, "c"), vec!["two".into()]).await?;
            store.add_token(hash(tenant), token(tenant, "a")).await?;
            store.put_document(tenant, "notes", "a".into(), Some("x".into())).await?;
        }
        other.purge(&ours.tenant).await?;
        for (key @ SessionKey { tenant, .. }, is_kept) in [(&ours, false), (&theirs, true)] {
            let found = [
                store.listing(key).await.is_ok(),
                !listed(&store, tenant).await.is_empty(),
                !stored_texts(&store, tenant, &["one"]).await.is_empty(),
                !stored_texts(&store, tenant, &["two"]).await.is_empty(),
                store.catalog(tenant, NO_CATALOG).await?.is_some_and(|it| it.body != "purged"),
                store.token(hash(tenant)).await?.is_some(),
                !store.documents(tenant, "notes", None, 9).await?.is_empty(),
                !totals(&store, tenant, UsageQuery::default()).await.is_empty(),
                store.spent(tenant, None, january(1)..january(2)).await?.tokens > 0,
            ];
            assert_eq!(found, [is_kept; 9]);
        }
        // A process that still has the tenant open must find its catalog outdated.
        let found = store.catalog(&ours.tenant, catalog(1, "c").id).await?;
        assert_eq!(found, Some(StoredCatalog::purged(2)));
        assert_eq!(store.token_counts().await?, TokenCounts { added: 2, revoked: 1 });
        other.create(&ours, at_most(1)).await?;
        assert_eq!(store.append(&ours, leases[0], batch(1, &["x"])).await, Err(Fenced));
        assert_eq!(records(&store, "a").await?, "1");
        store.append(&theirs, leases[1], batch(1, &["x"])).await?;
    }
}
