//! Due times and inboxes in SQLite.

use std::{collections::BTreeMap, path::Path};

use async_trait::async_trait;
use onbook_actors::ports::{
    DueQuery, INTERRUPT_KEY, InputQuery, InputRow, SessionKey, StoreResult, TurnStore,
};
use onbook_protocol::{SessionId, TenantId};
use rusqlite::{Connection, OptionalExtension, Row};
use serde_json::json;

use super::{
    Sqlite,
    error::SqliteResult,
    owner_lock::OwnerLock,
    reader::{body, parse, text},
};

/// What [`listed_input`] reads from the inbox `i`.
const INPUT_COLUMNS: &str = "body, message, session, key,
    EXISTS (SELECT 1 FROM due_times WHERE slot = i.slot),
    (SELECT owner FROM sessions WHERE slot = i.slot)";

/// The slots after `?1` that have a message, or are due at `?2`, in order, without those of the tenants
/// in `?3`. A slot may repeat, and its rows that stand for a message come first.
const POLLED_SLOTS: &str = "
    SELECT slot, 0 AS is_only_due FROM inbox INDEXED BY inbox_messages
    WHERE message IS NOT NULL AND slot > ?1 AND tenant NOT IN (SELECT value FROM json_each(?3))
    UNION ALL
    SELECT slot, 1 FROM due_times INDEXED BY due_times_by_time
    WHERE due_ms <= ?2 AND slot > ?1 AND tenant NOT IN (SELECT value FROM json_each(?3))
    ORDER BY 1, 2";

#[async_trait]
impl TurnStore for Sqlite {
    async fn open_inputs(
        &self,
        tenant: &TenantId,
        query: InputQuery,
    ) -> StoreResult<Vec<InputRow>> {
        let tenant = tenant.clone();
        let mut owners = LiveOwners::of(self);
        self.query(move |db| open_inputs(db, &mut owners, &tenant, &query)).await
    }

    async fn input(&self, session: &SessionKey, key: &str) -> StoreResult<Option<InputRow>> {
        let SessionKey { tenant, session } = session.clone();
        let key = key.to_owned();
        let mut owners = LiveOwners::of(self);
        self.query(move |db| {
            let mut select = db.prepare_cached(&format!(
                "SELECT {INPUT_COLUMNS} FROM inbox i
                 WHERE tenant = ? AND session = ? AND key = ? AND body IS NOT NULL"
            ))?;
            let mut rows = select.query((tenant.as_str(), session.as_str(), key))?;
            rows.next()?.map_or(Ok(None), |row| listed_input(row, &mut owners))
        })
        .await
    }

    async fn answer_input(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<bool> {
        let SessionKey { tenant, session } = session.clone();
        let key = key.to_owned();
        self.write(move |transaction| {
            let sql = "UPDATE inbox SET message = ?
                       WHERE tenant = ? AND session = ? AND key = ? AND message IS NULL";
            Ok(transaction.execute(sql, (&message, tenant.as_str(), session.as_str(), &key))? > 0)
        })
        .await
    }

    async fn post_request(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<()> {
        let SessionKey { tenant, session } = session.clone();
        let key = key.to_owned();
        self.write(move |transaction| {
            transaction.execute(
                "INSERT OR IGNORE INTO inbox (slot, tenant, session, key, message)
                 SELECT slot, tenant, id, ?, ? FROM sessions WHERE tenant = ? AND id = ?",
                (&key, &message, tenant.as_str(), session.as_str()),
            )?;
            Ok(())
        })
        .await
    }

    async fn inbox(&self, session: &SessionKey) -> StoreResult<Vec<(String, String)>> {
        let SessionKey { tenant, session } = session.clone();
        self.query(move |db| {
            let mut select = db.prepare_cached(
                "SELECT message, key FROM inbox
                 WHERE tenant = ? AND session = ? AND message IS NOT NULL ORDER BY key",
            )?;
            let read = |row: &Row| Ok((row.get(1)?, body(row)?));
            let rows = select.query_map((tenant.as_str(), session.as_str()), read)?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn clear_inbox(&self, session: &SessionKey, keys: Vec<String>) -> StoreResult<()> {
        let session = session.clone();
        self.write(move |transaction| Ok(transaction.clear_inbox(&session, &keys)?)).await
    }

    async fn due_sessions(&self, query: DueQuery<'_>) -> StoreResult<Vec<(u64, SessionKey)>> {
        let own_id = self.owner_id;
        let mut owners = LiveOwners::of(self);
        let skipped = query.skipped_tenants.to_vec();
        let query = DueQuery { skipped_tenants: &[], ..query };
        self.query(move |db| {
            due_sessions(db, &mut owners, own_id, DueQuery { skipped_tenants: &skipped, ..query })
        })
        .await
    }

    async fn is_owned(&self, session: &SessionKey) -> StoreResult<bool> {
        let SessionKey { tenant, session } = session.clone();
        let mut owners = LiveOwners::of(self);
        self.query(move |db| {
            let owner = db
                .prepare_cached("SELECT owner FROM sessions WHERE tenant = ? AND id = ?")?
                .query_row((tenant.as_str(), session.as_str()), |row| row.get(0))
                .optional()?;
            Ok(owners.is_live(owner.flatten())?)
        })
        .await
    }
}

/// Interrupts the turns in a copy of the store at `original`.
pub fn interrupt_copy(copy: &Connection, original: &Path) -> rusqlite::Result<()> {
    let observer = OwnerLock::beside(original);
    let mut select = copy.prepare("SELECT DISTINCT owner FROM sessions WHERE owner IS NOT NULL")?;
    let mut owners = select.query_map([], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?;
    owners.retain(|owner| observer.is_other_live_owner(*owner).unwrap_or(true));
    let owners = json!(owners).to_string();
    let slots = "SELECT slot FROM due_times
                 UNION SELECT slot FROM sessions WHERE owner IN (SELECT value FROM json_each(?1))";
    copy.execute(
        &format!("DELETE FROM inbox WHERE body IS NOT NULL AND slot IN ({slots})"),
        [&owners],
    )?;
    let add_requests = format!(
        "INSERT OR IGNORE INTO inbox (slot, tenant, session, key, message)
         SELECT slot, tenant, id, ?2, '' FROM sessions WHERE slot IN ({slots})"
    );
    copy.execute(&add_requests, (&owners, INTERRUPT_KEY)).map(drop)
}

fn open_inputs(
    db: &Connection,
    owners: &mut LiveOwners,
    tenant: &TenantId,
    query: &InputQuery,
) -> SqliteResult<Vec<InputRow>> {
    let index_clause = match query.user {
        Some(_) => "inbox_open_by_user WHERE user = ?2",
        None => "inbox_open WHERE ?2 IS NULL",
    };
    let session_clause = match query.session {
        Some(_) => "session = ?3 AND (+session, key) > (?4, ?5)",
        None => "(session, key) > (?4, ?5)",
    };
    let mut select = db.prepare_cached(&format!(
        "SELECT {INPUT_COLUMNS} FROM inbox i INDEXED BY {index_clause}
             AND tenant = ?1 AND message IS NULL AND {session_clause}
         ORDER BY session, key"
    ))?;
    let session = query.session.as_ref().map(SessionId::as_str);
    let (after_session, after_key) =
        query.after.as_ref().map_or(("", ""), |(id, key)| (id.as_str(), key.as_str()));
    let params = (tenant.as_str(), &query.user, session, after_session, after_key);
    let rows = select.query_and_then(params, |row| listed_input(row, owners))?;
    rows.filter_map(Result::transpose).take(query.limit).collect()
}

/// The input in a row of [`INPUT_COLUMNS`], unless its session has no due time and no live owner.
fn listed_input(row: &Row, owners: &mut LiveOwners) -> SqliteResult<Option<InputRow>> {
    let has_due_time: bool = row.get(4)?;
    if !has_due_time && !owners.is_live(row.get(5)?)? {
        return Ok(None);
    }
    Ok(Some(InputRow {
        session: parse(row.get(2)?)?,
        key: row.get(3)?,
        body: body(row)?,
        message: text(row, 1)?,
    }))
}

fn due_sessions(
    db: &Connection,
    owners: &mut LiveOwners,
    own_id: i64,
    query: DueQuery<'_>,
) -> SqliteResult<Vec<(u64, SessionKey)>> {
    let mut select_slots = db.prepare_cached(POLLED_SLOTS)?;
    let mut select_session =
        db.prepare_cached("SELECT owner, tenant, id FROM sessions WHERE slot = ?")?;
    // No due time is at or before null.
    let now_ms = query.includes_unowned.then_some(query.now_ms);
    let mut slots =
        select_slots.query((query.after, now_ms, json!(query.skipped_tenants).to_string()))?;
    let mut page = Vec::new();
    let mut previous = query.after;
    while page.len() < query.limit
        && let Some(row) = slots.next()?
    {
        let (slot, is_only_due): (u64, bool) = row.try_into()?;
        if slot == previous {
            continue;
        }
        previous = slot;
        let mut sessions = select_session.query([slot])?;
        let Some(session) = sessions.next()? else { continue };
        let owner = session.get(0)?;
        let is_wanted = if owner == Some(own_id) {
            !is_only_due || query.includes_own_due
        } else {
            query.includes_unowned && !owners.is_live(owner)?
        };
        if is_wanted {
            let tenant = parse(session.get(1)?)?;
            page.push((slot, SessionKey { tenant, session: parse(session.get(2)?)? }));
        }
    }
    Ok(page)
}

/// Tells which owners are alive during one read, and looks at each one's lock file only once.
struct LiveOwners {
    /// A fresh owner, which sees this connection as it sees any other.
    observer: OwnerLock,
    known: BTreeMap<i64, bool>,
}

impl LiveOwners {
    fn of(store: &Sqlite) -> Self {
        Self { observer: OwnerLock::beside(&store.path), known: BTreeMap::new() }
    }

    fn is_live(&mut self, owner: Option<i64>) -> StoreResult<bool> {
        let Some(owner) = owner else { return Ok(false) };
        if let Some(is_live) = self.known.get(&owner) {
            return Ok(*is_live);
        }
        let is_live = self.observer.is_other_live_owner(owner)?;
        self.known.insert(owner, is_live);
        Ok(is_live)
    }
}
