//! Due times and inboxes in PostgreSQL.

use async_trait::async_trait;
use onbook_actors::ports::{DueQuery, InputQuery, InputRow, SessionKey, StoreResult, TurnStore};
use onbook_protocol::{SessionId, TenantId};
use tokio_postgres::Row;

use super::{
    Postgres,
    pool::SqlParams,
    rows::{body, count, id, int, only_row, text},
};

/// Selects the inbox's rows whose sessions have a due time or a live owner. With `EXISTS`, the
/// planner could choose to read all the due times.
const LISTED_ROWS: &str = "
    SELECT body, message, session, key FROM inbox i
    WHERE ((SELECT due_ms FROM due_times WHERE slot = i.slot) IS NOT NULL
        OR (SELECT owner FROM sessions WHERE slot = i.slot) IN (SELECT id FROM nodes))";

#[async_trait]
impl TurnStore for Postgres {
    async fn open_inputs(
        &self,
        tenant: &TenantId,
        query: InputQuery,
    ) -> StoreResult<Vec<InputRow>> {
        let user_filter = match query.user {
            Some(_) => "person IS NOT NULL AND sha256(person) = sha256($2)",
            None => "$2::bytea IS NULL",
        };
        let session_filter = match query.session {
            Some(_) => "session = $3",
            None => "$3::text IS NULL",
        };
        let sql = format!(
            "{LISTED_ROWS} AND tenant = $1 AND message IS NULL AND {user_filter} AND {session_filter}
                 AND (session, key) > ($4, $5)
             ORDER BY session, key LIMIT $6"
        );
        let user = query.user.as_deref().map(str::as_bytes);
        let session = query.session.as_ref().map(SessionId::as_str);
        let (after_session, after_key) =
            query.after.as_ref().map_or(("", ""), |(id, key)| (id.as_str(), key.as_str()));
        let params: &SqlParams = &[
            &tenant.as_str(),
            &user,
            &session,
            &after_session,
            &after_key.as_bytes(),
            &int(query.limit),
        ];
        self.query(&sql, params).await?.iter().map(input_row).collect()
    }

    async fn input(&self, session: &SessionKey, key: &str) -> StoreResult<Option<InputRow>> {
        let sql = format!(
            "{LISTED_ROWS} AND tenant = $1 AND session = $2 AND key = $3 AND body IS NOT NULL"
        );
        let params: &SqlParams =
            &[&session.tenant.as_str(), &session.session.as_str(), &key.as_bytes()];
        self.query(&sql, params).await?.first().map(input_row).transpose()
    }

    async fn answer_input(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<bool> {
        let sql = "UPDATE inbox SET message = $4
                   WHERE tenant = $1 AND session = $2 AND key = $3 AND message IS NULL RETURNING slot";
        let SessionKey { tenant, session } = session;
        let params: &SqlParams =
            &[&tenant.as_str(), &session.as_str(), &key.as_bytes(), &message.as_bytes()];
        Ok(!self.write(sql, params).await?.is_empty())
    }

    async fn post_request(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<()> {
        let SessionKey { tenant, session } = session;
        let params: &SqlParams =
            &[&tenant.as_str(), &session.as_str(), &key.as_bytes(), &message.as_bytes()];
        self.write("SELECT post_request($1, $2, $3, $4)", params).await.map(drop)
    }

    async fn inbox(&self, session: &SessionKey) -> StoreResult<Vec<(String, String)>> {
        // `OFFSET` keeps the planner from going through the messages of all sessions instead.
        let sql = "SELECT message, key
                   FROM (SELECT message, key FROM inbox WHERE tenant = $1 AND session = $2 OFFSET 0) AS i
                   WHERE message IS NOT NULL ORDER BY key";
        let rows = self.query(sql, &[&session.tenant.as_str(), &session.session.as_str()]).await?;
        Ok(rows.iter().map(|row| (text(row, 1).unwrap_or_default(), body(row))).collect())
    }

    async fn clear_inbox(&self, session: &SessionKey, keys: Vec<String>) -> StoreResult<()> {
        let keys: Vec<_> = keys.iter().map(String::as_bytes).collect();
        let params: &SqlParams = &[&session.tenant.as_str(), &session.session.as_str(), &keys];
        self.write("SELECT clear_inbox($1, $2, $3)", params).await.map(drop)
    }

    async fn due_sessions(&self, query: DueQuery<'_>) -> StoreResult<Vec<(u64, SessionKey)>> {
        let DueQuery { now_ms, includes_unowned, includes_own_due, skipped_tenants, after, limit } =
            query;
        let skipped = Vec::from_iter(skipped_tenants.iter().map(TenantId::as_str));
        let params: &SqlParams = &[
            &self.shared.node.id(),
            &now_ms,
            &includes_unowned,
            &includes_own_due,
            &skipped,
            &int(after),
            &int(limit),
        ];
        let rows =
            self.poll("SELECT * FROM due_sessions($1, $2, $3, $4, $5, $6, $7)", params).await?;
        let read = |row: &Row| {
            Ok((count(row, 0), SessionKey { tenant: id(row.get(1))?, session: id(row.get(2))? }))
        };
        rows.iter().map(read).collect()
    }

    async fn is_owned(&self, session: &SessionKey) -> StoreResult<bool> {
        let sql = "SELECT EXISTS (SELECT FROM nodes
                       WHERE id = (SELECT owner FROM sessions WHERE tenant = $1 AND id = $2))";
        let rows = self.query(sql, &[&session.tenant.as_str(), &session.session.as_str()]).await?;
        Ok(only_row(rows)?.get(0))
    }
}

fn input_row(row: &Row) -> StoreResult<InputRow> {
    Ok(InputRow {
        session: id(row.get(2))?,
        key: text(row, 3).unwrap_or_default(),
        body: body(row),
        message: text(row, 1),
    })
}
