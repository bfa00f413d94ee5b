//! What nodes do together. They talk through the table `asks`, and a notice only says to look now.

use std::{collections::BTreeMap, pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use async_trait::async_trait;
use onbook_actors::ports::{
    BarrierResult, Cluster, ClusterEvent, ClusterUpdate, LeaseState, LeaseTerm, SessionKey,
    StoreResult,
};
use onbook_protocol::{SessionId, TenantId};
use tokio::time::{Instant, timeout_at};

use super::{
    Postgres,
    rows::{id, int, only, text},
};

/// How often a mutation looks for answers when no notice comes.
const POLL: Duration = Duration::from_millis(100);
/// The most by which a node answers ahead of the deadline, so that its answer arrives in time.
const HEAD_START: Duration = Duration::from_millis(500);

/// Every node is asked, so that its listeners and servers follow too. Only those that have sessions
/// of the tenant are waited for.
const ASK: &str = "
    WITH this AS MATERIALIZED (SELECT nextval('rounds') AS round),
    asked AS (
        INSERT INTO asks
        SELECT round, id, $2::text, clock_timestamp() + $3::bigint * interval '1 ms',
            (SELECT slot FROM sessions WHERE owner = nodes.id AND tenant = $2 LIMIT 1) IS NOT NULL
        FROM this, nodes WHERE id <> $1
        RETURNING node, awaited
    )
    SELECT round, ARRAY(SELECT node FROM asked WHERE awaited), pg_notify(current_schema(), 'asked')
    FROM this";

/// Those of the nodes that have answered, and those that are gone, whose sessions are live no more.
const SETTLED: &str = "
    SELECT waited, answer FROM unnest($2::bigint[]) AS waited
        LEFT JOIN asks ON round = $1 AND node = waited
    WHERE answer IS NOT NULL OR waited NOT IN (SELECT id FROM nodes)";

/// The cursor is a snapshot, so each claim is found once, in whatever order transactions commit.
const NEWS: &str = "
    SELECT pg_current_snapshot()::text, ARRAY(SELECT id FROM nodes ORDER BY id),
        coalesce(array_agg(tenant), '{}'), coalesce(array_agg(id), '{}')
    FROM sessions
    WHERE claimed >= pg_snapshot_xmin($1::text::pg_snapshot)
        AND claimed < pg_snapshot_xmax(pg_current_snapshot())
        AND NOT pg_visible_in_snapshot(claimed, $1::text::pg_snapshot)";

#[async_trait]
impl Cluster for Postgres {
    async fn advertise(&self, address: &str) -> StoreResult<()> {
        // Each renewal repeats it, so it outlasts a failure here and a new enrolment.
        *self.shared.node.address.lock() = Some(address.to_owned());
        let sql = "UPDATE nodes SET address = $2 WHERE id = $1";
        self.query(sql, &[&self.shared.node.id(), &address.as_bytes()]).await.map(drop)
    }

    fn secret(&self) -> &str {
        &self.shared.secret
    }

    async fn owners(
        &self,
        tenant: &TenantId,
        sessions: &[SessionId],
    ) -> StoreResult<Vec<(SessionId, Option<String>)>> {
        // `OFFSET` keeps the planner from going through all the sessions of each node instead.
        let sql = "SELECT wanted, address FROM unnest($2::text[]) AS wanted,
                       LATERAL (SELECT owner FROM sessions WHERE tenant = $1 AND id = wanted OFFSET 0) AS s
                   JOIN nodes ON nodes.id = owner WHERE owner <> $3";
        let sessions: Vec<_> = sessions.iter().map(SessionId::as_str).collect();
        let rows = self.query(sql, &[&tenant.as_str(), &sessions, &self.shared.node.id()]).await?;
        rows.iter().map(|row| Ok((id(row.get(0))?, text(row, 1)))).collect()
    }

    fn lease(&self) -> Duration {
        self.shared.database.target.lease
    }

    async fn updates_since(&self, since: Option<&str>) -> StoreResult<ClusterUpdate> {
        let row = only(self.query(NEWS, &[&since]).await?)?;
        let nodes = row.get::<_, Vec<i64>>(1).into_iter().map(i64::cast_unsigned).collect();
        let (tenants, ids): (Vec<&str>, Vec<&str>) = (row.get(2), row.get(3));
        let key = |(tenant, session)| Ok(SessionKey { tenant: id(tenant)?, session: id(session)? });
        let claimed = tenants.into_iter().zip(ids).map(key).collect::<StoreResult<_>>()?;
        Ok(ClusterUpdate { cursor: row.get(0), nodes, claimed })
    }

    fn term(&self) -> LeaseTerm {
        self.shared.node.id().cast_unsigned()
    }

    fn lease_state(&self, term: LeaseTerm) -> LeaseState {
        self.shared.node.lease_state(term)
    }

    async fn converge_other_nodes(
        &self,
        tenant: &TenantId,
        within: Duration,
    ) -> StoreResult<BarrierResult> {
        let (deadline, tenant) = (Instant::now() + within, tenant.as_str());
        let theirs = int((within - HEAD_START.min(within / 4)).as_millis().min(u32::MAX.into()));
        let asked = only(self.query(ASK, &[&self.shared.node.id(), &tenant, &theirs]).await?)?;
        let (round, mut pending): (i64, Vec<i64>) = (asked.get(0), asked.get(1));

        let mut tally = BarrierResult::default();
        while !pending.is_empty() {
            let notice = pin!(self.shared.database.answered.notified());
            let is_last = Instant::now() >= deadline;
            let settled = self.query(SETTLED, &[&round, &pending]).await?;
            let settled: BTreeMap<i64, Option<&[u8]>> =
                settled.iter().map(|row| (row.get(0), row.get(1))).collect();
            pending.retain(|node| match settled.get(node) {
                Some(Some(answer)) => {
                    serde_json::from_slice(answer).map(|it| tally.add(it)).is_err()
                }
                Some(None) => false,
                None => true,
            });
            if is_last {
                break;
            }
            if !pending.is_empty() {
                let _ = timeout_at(deadline.min(Instant::now() + POLL), notice).await;
            }
        }
        if !pending.is_empty() {
            let sql = "SELECT id FROM sessions WHERE owner = ANY ($1) AND tenant = $2 ORDER BY id";
            for row in self.query(sql, &[&pending, &tenant]).await? {
                tally.late.push(id(row.get(0))?);
            }
        }
        Ok(tally)
    }

    async fn next_event(&self) -> Option<ClusterEvent> {
        let next = async { self.summons.lock().await.recv().await };
        self.shared.closing.run_until_cancelled(next).await.flatten()
    }

    async fn report_barrier(&self, round: u64, tally: Option<BarrierResult>) {
        let sql = "UPDATE asks SET answer = $3 WHERE round = $1 AND node = $2 AND answer IS NULL
                   RETURNING CASE WHEN awaited THEN pg_notify(current_schema(), 'answered') END";
        let (round, node) = (round.cast_signed(), &self.shared.node);
        if let Some(Ok(answer)) = tally.map(|tally| serde_json::to_vec(&tally)) {
            // If this fails, the ask stays open and comes again.
            let _ = self.query(sql, &[&round, &node.id(), &answer]).await;
        }
        node.answering.lock().remove(&round);
    }

    fn statements(&self) -> u64 {
        self.shared.database.statements.load(Relaxed)
    }
}
