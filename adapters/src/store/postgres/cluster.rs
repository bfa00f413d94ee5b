//! Coordination between nodes. Requests for barriers and plans, and their answers, go through the table `asks`. A
//! `NOTIFY` only prompts a node to read it now.

use std::{
    collections::BTreeMap, future::poll_fn, pin::pin, sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use async_trait::async_trait;
use onbook_actors::ports::{
    Cluster, ClusterEvent, ClusterUpdate, LeaseState, LeaseTerm, NodeAnswers, SessionKey,
    StoreResult,
};
use onbook_protocol::{Hash, SessionId, TenantId};
use tokio::time::{Instant, timeout_at};

use super::{
    Postgres,
    pool::SqlParams,
    rows::{id, int, only_row, text},
};

/// How often a round polls for answers when no notification arrives.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The most by which a node answers ahead of the deadline, so that its answer arrives in time.
const ANSWER_MARGIN: Duration = Duration::from_millis(500);

/// Starts a round. Every node is asked, so that its listeners and MCP servers follow too.
/// Only the nodes that own sessions of the tenant are waited for.
const START_ROUND: &str = "
    WITH this AS MATERIALIZED (SELECT nextval('rounds') AS round),
    asked AS (
        INSERT INTO asks
        SELECT round, id, $2::text, clock_timestamp() + $3::bigint * interval '1 ms',
            (SELECT slot FROM sessions WHERE owner = nodes.id AND tenant = $2 LIMIT 1) IS NOT NULL,
            NULL, $4::bytea
        FROM this, nodes WHERE id <> $1
        RETURNING node, awaited
    )
    SELECT round, ARRAY(SELECT node FROM asked WHERE awaited), pg_notify(current_schema(), 'asked')
    FROM this";

/// Selects the awaited nodes that have answered, and those that are gone and so have no live
/// sessions.
const FINISHED_NODES: &str = "
    SELECT waited, answer FROM unnest($2::bigint[]) AS waited
        LEFT JOIN asks ON round = $1 AND node = waited
    WHERE answer IS NOT NULL OR waited NOT IN (SELECT id FROM nodes)";

/// Selects the sessions claimed since a cursor. The cursor is a transaction snapshot, so each claim
/// is found once, in whatever order transactions commit.
const CLAIMS_SINCE: &str = "
    SELECT pg_current_snapshot()::text, ARRAY(SELECT id FROM nodes ORDER BY id),
        coalesce(array_agg(tenant), '{}'), coalesce(array_agg(id), '{}')
    FROM sessions
    WHERE claimed >= pg_snapshot_xmin($1::text::pg_snapshot)
        AND claimed < pg_snapshot_xmax(pg_current_snapshot())
        AND NOT pg_visible_in_snapshot(claimed, $1::text::pg_snapshot)";

#[async_trait]
impl Cluster for Postgres {
    async fn advertise(&self, address: &str) -> StoreResult<()> {
        // Each renewal sends the address again, so it survives a failure here and a new
        // registration.
        *self.shared.node.address.lock() = Some(address.to_owned());
        let sql = "UPDATE nodes SET address = $2 WHERE id = $1";
        self.query(sql, &[&self.shared.node.id(), &address.as_bytes()]).await.map(drop)
    }

    fn set_config_hash(&self, hash: Hash) {
        let _ = self.shared.node.config.set(hash);
    }

    async fn nodes_with_other_config(&self) -> StoreResult<Vec<String>> {
        let sql = "SELECT coalesce(convert_from(address, 'UTF8'), 'node ' || id) FROM nodes
                   WHERE config <> $1 AND expires > clock_timestamp() ORDER BY 1";
        let own = self.shared.node.config.get().map(Hash::as_bytes);
        Ok(self.query(sql, &[&own]).await?.iter().map(|row| row.get(0)).collect())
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
        self.shared.database.url.lease
    }

    async fn updates_since(&self, since: Option<&str>) -> StoreResult<ClusterUpdate> {
        let row = only_row(self.query(CLAIMS_SINCE, &[&since]).await?)?;
        let nodes = row.get::<_, Vec<i64>>(1).into_iter().map(i64::cast_unsigned).collect();
        let tenants: Vec<&str> = row.get(2);
        let ids: Vec<&str> = row.get(3);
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

    async fn ask_other_nodes(
        &self,
        tenant: &TenantId,
        proposal: Option<String>,
        within: Duration,
    ) -> StoreResult<NodeAnswers> {
        let deadline = Instant::now() + within;
        let tenant = tenant.as_str();
        let peer_timeout_ms =
            int((within - ANSWER_MARGIN.min(within / 4)).as_millis().min(u32::MAX.into()));
        let proposal = proposal.as_ref().map(String::as_bytes);
        let params: &SqlParams = &[&self.shared.node.id(), &tenant, &peer_timeout_ms, &proposal];
        let started = only_row(self.query(START_ROUND, params).await?)?;
        let round: i64 = started.get(0);
        let mut pending: Vec<i64> = started.get(1);

        let mut result = NodeAnswers::default();
        while !pending.is_empty() {
            let notification = pin!(self.shared.database.answered.notified());
            let is_last = Instant::now() >= deadline;
            let finished = self.query(FINISHED_NODES, &[&round, &pending]).await?;
            let finished: BTreeMap<i64, Option<&[u8]>> =
                finished.iter().map(|row| (row.get(0), row.get(1))).collect();
            let mut still_pending = Vec::new();
            for node in pending {
                match finished.get(&node) {
                    Some(Some(answer)) => {
                        result.answers.push(String::from_utf8_lossy(answer).into())
                    }
                    // The node is gone.
                    Some(None) => {}
                    None => still_pending.push(node),
                }
            }
            pending = still_pending;
            if is_last {
                break;
            }
            if !pending.is_empty() {
                let _ =
                    timeout_at(deadline.min(Instant::now() + POLL_INTERVAL), notification).await;
            }
        }
        if !pending.is_empty() {
            let sql = "SELECT id FROM sessions WHERE owner = ANY ($1) AND tenant = $2 ORDER BY id";
            for row in self.query(sql, &[&pending, &tenant]).await? {
                result.late.push(id(row.get(0))?);
            }
        }
        Ok(result)
    }

    async fn next_event(&self) -> Option<ClusterEvent> {
        let next = poll_fn(|cx| self.events.lock().poll_recv(cx));
        self.shared.closing.run_until_cancelled(next).await.flatten()
    }

    async fn answer(&self, round: u64, answer: Option<String>) {
        let sql = "UPDATE asks SET answer = $3 WHERE round = $1 AND node = $2 AND answer IS NULL
                   RETURNING CASE WHEN awaited THEN pg_notify(current_schema(), 'answered') END";
        let round = round.cast_signed();
        let node = &self.shared.node;
        if let Some(answer) = answer {
            // If this fails, the request stays open and is delivered again.
            let _ = self.query(sql, &[&round, &node.id(), &answer.as_bytes()]).await;
        }
        node.answering.lock().remove(&round);
    }

    fn statements(&self) -> u64 {
        self.shared.database.statements.load(Relaxed)
    }
}
