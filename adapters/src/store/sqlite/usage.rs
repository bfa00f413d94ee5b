//! Usage on SQLite.

use std::ops::Range;

use async_trait::async_trait;
use onbook_actors::ports::{SessionKey, Spending, StoreResult, UsageCharge, UsageStore};
use onbook_protocol::{Cost, Day, SessionId, TenantId, Usage, UsageGroup, UsageQuery, UsageTotal};
use rusqlite::{Connection, Row};

use super::{Sqlite, error::SqliteResult, reader::parse};

/// Adds a new row of `usage` to the one that has its key.
const ADD_ON_CONFLICT: &str = "ON CONFLICT DO UPDATE SET requests = requests + excluded.requests,
    input = input + excluded.input, cached = cached + excluded.cached, output = output + excluded.output,
    cache_write = cache_write + excluded.cache_write, reasoning = reasoning + excluded.reasoning,
    estimated = max(estimated, excluded.estimated),
    cost = coalesce(cost + excluded.cost, cost, excluded.cost)";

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

    async fn spent(
        &self,
        tenant: &TenantId,
        user: Option<&str>,
        days: Range<Day>,
    ) -> StoreResult<Spending> {
        let tenant = tenant.clone();
        let user = user.map(str::to_owned);
        let sql = match user {
            Some(_) => {
                "SELECT ifnull(sum(input + output), 0), ifnull(sum(cost), 0)
                 FROM usage INDEXED BY usage_by_user
                 WHERE tenant = ?1 AND user = ?2 AND day >= ?3 AND day < ?4"
            }
            None => {
                "SELECT ifnull(sum(tokens), 0), ifnull(sum(cost), 0) FROM spending
                 WHERE tenant = ?1 AND ?2 IS NULL AND day >= ?3 AND day < ?4"
            }
        };
        self.query(move |db| {
            let params = (tenant.as_str(), user, days.start.number(), days.end.number());
            let read = |row: &Row| {
                Ok(Spending { tokens: row.get(0)?, cost: Cost::from_billionths(row.get(1)?) })
            };
            Ok(db.prepare_cached(sql)?.query_row(params, read)?)
        })
        .await
    }
}

pub fn charge(db: &Connection, key: &SessionKey, charge: &UsageCharge) -> rusqlite::Result<()> {
    let UsageCharge { day, user, model, usage } = charge;
    let Usage { input, cached, cache_write, output, reasoning, estimated, cost, .. } = usage;
    let tenant = key.tenant.as_str();
    let session = key.session.as_str();
    let day = day.number();
    let cost = cost.map(Cost::billionths);
    let sql = format!(
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?, ?) {ADD_ON_CONFLICT}"
    );
    let row = (
        tenant,
        day,
        user,
        session,
        model,
        input,
        cached,
        output,
        cache_write,
        reasoning,
        estimated,
        cost,
    );
    db.prepare_cached(&sql)?.execute(row)?;
    let sql = "INSERT INTO spending VALUES (?1, ?2, ?3, ?4)
               ON CONFLICT DO UPDATE SET tokens = tokens + ?3, cost = cost + ?4";
    db.prepare_cached(sql)?.execute((tenant, day, input + output, cost.unwrap_or(0)))?;
    Ok(())
}

/// Takes a user's name off the usage.
pub fn erase_user(db: &Connection, tenant: &TenantId, user: &str) -> rusqlite::Result<()> {
    let of_user = "FROM usage INDEXED BY usage_by_user WHERE tenant = ? AND user = ?";
    let copy = format!(
        "INSERT INTO usage SELECT tenant, day, NULL, session, model, requests, input, cached, output,
             cache_write, reasoning, estimated, cost {of_user} {ADD_ON_CONFLICT}"
    );
    db.execute(&copy, (tenant.as_str(), user))?;
    db.execute(&format!("DELETE {of_user}"), (tenant.as_str(), user))?;
    Ok(())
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
             sum(cache_write), sum(reasoning), max(estimated), sum(cost)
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
    usage.cost = row.get::<_, Option<u64>>(11)?.map(Cost::from_billionths);
    Ok(UsageTotal::new((day, row.get(1)?, session, row.get(3)?), row.get(4)?, usage))
}
