//! Usage queries on SQLite.

use std::ops::Range;

use async_trait::async_trait;
use onbook_actors::ports::{StoreResult, UsageStore};
use onbook_protocol::{Day, SessionId, TenantId, Usage, UsageGroup, UsageQuery, UsageTotal};
use rusqlite::{Connection, Row};

use super::{Sqlite, error::SqliteResult, reader::parse};

#[async_trait]
impl UsageStore for Sqlite {
    async fn usage(
        &self,
        tenant: &TenantId,
        query: UsageQuery,
        limit: usize,
    ) -> StoreResult<Vec<UsageTotal>> {
        let tenant = tenant.clone();
        self.scan(move |db| totals(db, &tenant, &query, limit)).await
    }

    async fn spent(&self, tenant: &TenantId, days: Range<Day>) -> StoreResult<u64> {
        let tenant = tenant.clone();
        let sql =
            "SELECT ifnull(sum(tokens), 0) FROM spending WHERE tenant = ? AND day >= ? AND day < ?";
        self.query(move |db| {
            let params = (tenant.as_str(), days.start.number(), days.end.number());
            Ok(db.prepare_cached(sql)?.query_row(params, |row| row.get(0))?)
        })
        .await
    }
}

fn totals(
    db: &Connection,
    tenant: &TenantId,
    query: &UsageQuery,
    limit: usize,
) -> SqliteResult<Vec<UsageTotal>> {
    let UsageQuery { user, session_id, model, from, to, group_by, .. } = query;
    let index_clause = match (session_id, user) {
        (Some(_), _) => "usage_by_session WHERE session = ?2 AND",
        (None, Some(_)) => "usage_by_user WHERE user = ?3 AND",
        (None, None) => "usage_by_day WHERE",
    };
    // The names of the groups are those of their columns.
    let column =
        |group: UsageGroup| if group_by.contains(&group) { group.as_str() } else { "NULL" };
    let by_day = column(UsageGroup::Day);
    let by_user = column(UsageGroup::User);
    let by_session = column(UsageGroup::Session);
    let by_model = column(UsageGroup::Model);
    let mut select = db.prepare(&format!(
        "SELECT {by_day}, {by_user}, {by_session}, {by_model},
             sum(requests), sum(input), sum(cached), sum(output),
             sum(cache_write), sum(reasoning), max(estimated)
         FROM usage INDEXED BY {index_clause} tenant = ?1 AND (?3 IS NULL OR user = ?3)
             AND (?4 IS NULL OR model = ?4) AND day BETWEEN ?5 AND ?6
         GROUP BY 1, 2, 3, 4"
    ))?;
    let from = from.map_or(i32::MIN, Day::number);
    let to = to.map_or(i32::MAX, Day::number);
    let session = session_id.as_ref().map(SessionId::as_str);
    let totals = select.query_map((tenant.as_str(), session, user, model, from, to), total)?;
    Ok(totals.take(limit).collect::<Result<_, _>>()?)
}

fn total(row: &Row) -> rusqlite::Result<UsageTotal> {
    let day = row.get::<_, Option<i32>>(0)?.map(Day::numbered);
    let session = row.get::<_, Option<String>>(2)?.map(parse).transpose()?;
    let mut usage = Usage::new(row.get(5)?, row.get(6)?, row.get(7)?)
        .with_cache_write(row.get(8)?)
        .with_reasoning(row.get(9)?);
    usage.estimated = row.get(10)?;
    Ok(UsageTotal::new((day, row.get(1)?, session, row.get(3)?), row.get(4)?, usage))
}
