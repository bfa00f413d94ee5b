//! Usage queries on PostgreSQL. The column `person` holds the user.

use std::ops::Range;

use async_trait::async_trait;
use onbook_actors::ports::{Spending, StoreResult, UsageStore};
use onbook_protocol::{Cost, Day, SessionId, TenantId, Usage, UsageGroup, UsageQuery, UsageTotal};
use tokio_postgres::Row;

use super::{
    Postgres,
    pool::SqlParams,
    rows::{count, id, int, only_row, text},
};

#[async_trait]
impl UsageStore for Postgres {
    async fn usage(
        &self,
        tenant: &TenantId,
        query: UsageQuery,
        limit: usize,
    ) -> StoreResult<Vec<UsageTotal>> {
        let UsageQuery { user, session_id, model, from, to, group_by, .. } = &query;
        let session_filter = if session_id.is_some() { "session = $2" } else { "$2::text IS NULL" };
        let user_filter = match user {
            Some(_) => "person IS NOT NULL AND sha256(person) = sha256($3)",
            None => "$3::bytea IS NULL",
        };
        let sql = format!(
            "SELECT CASE WHEN $7 THEN day END, CASE WHEN $8 THEN person END,
                 CASE WHEN $9 THEN session END, CASE WHEN $10 THEN model END,
                 sum(requests)::bigint, sum(input)::bigint, sum(cached)::bigint, sum(output)::bigint,
                 sum(cache_write)::bigint, sum(reasoning)::bigint, max(estimated) > 0, sum(cost)::bigint
             FROM usage WHERE tenant = $1 AND {session_filter} AND {user_filter}
                 AND ($4::bytea IS NULL OR model = $4) AND day BETWEEN $5 AND $6
             GROUP BY 1, 2, 3, 4 LIMIT $11"
        );
        let by_day = group_by.contains(&UsageGroup::Day);
        let by_user = group_by.contains(&UsageGroup::User);
        let by_session = group_by.contains(&UsageGroup::Session);
        let by_model = group_by.contains(&UsageGroup::Model);
        let params: &SqlParams = &[
            &tenant.as_str(),
            &session_id.as_ref().map(SessionId::as_str),
            &user.as_deref().map(str::as_bytes),
            &model.as_deref().map(str::as_bytes),
            &from.map_or(i32::MIN, Day::number),
            &to.map_or(i32::MAX, Day::number),
            &by_day,
            &by_user,
            &by_session,
            &by_model,
            &int(limit),
        ];
        self.scan(&sql, params).await?.iter().map(total).collect()
    }

    async fn spent(
        &self,
        tenant: &TenantId,
        user: Option<&str>,
        days: Range<Day>,
    ) -> StoreResult<Spending> {
        let sql = match user {
            Some(_) => {
                "SELECT coalesce(sum(input + output), 0)::bigint, coalesce(sum(cost), 0)::bigint FROM usage
                 WHERE tenant = $1 AND person IS NOT NULL AND sha256(person) = sha256($2)
                     AND day >= $3 AND day < $4"
            }
            None => {
                "SELECT coalesce(sum(tokens), 0)::bigint, coalesce(sum(cost), 0)::bigint FROM spending
                 WHERE tenant = $1 AND $2::bytea IS NULL AND day >= $3 AND day < $4"
            }
        };
        let params: &SqlParams =
            &[&tenant.as_str(), &user.map(str::as_bytes), &days.start.number(), &days.end.number()];
        let row = only_row(self.query(sql, params).await?)?;
        Ok(Spending { tokens: count(&row, 0), cost: Cost::from_billionths(count(&row, 1)) })
    }
}

fn total(row: &Row) -> StoreResult<UsageTotal> {
    let day = row.get::<_, Option<i32>>(0).map(Day::numbered);
    let session = row.get::<_, Option<&str>>(2).map(id).transpose()?;
    let mut usage = Usage::new(count(row, 5), count(row, 6), count(row, 7))
        .with_cache_write(count(row, 8))
        .with_reasoning(count(row, 9));
    usage.estimated = row.get(10);
    usage.cost =
        row.get::<_, Option<i64>>(11).map(|cost| Cost::from_billionths(cost.cast_unsigned()));
    Ok(UsageTotal::new((day, text(row, 1), session, text(row, 3)), count(row, 4), usage))
}
