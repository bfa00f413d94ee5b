//! Notices that the database has lost commits, as after a failover to a standby that was behind.
//!
//! The database stores the number of each node's last group commit. If that is lower than one that
//! this node saw acknowledged, tools may have run whose calls are in no log, so no unfinished turn
//! may be resumed. Another server is reached only over a new connection. Each is therefore checked
//! before its first statement, and no statement needs a check of its own.
//!
//! A loss goes unnoticed if every node whose commits were lost has ended before it connects again.

use std::time::SystemTime;

use parking_lot::Mutex;
use tokio_postgres::Client;

use super::{pool::SqlParams, rows::int, schema::VERSION};

#[derive(Default)]
pub struct CommitHistory {
    last: Mutex<Option<AcknowledgedGroup>>,
}

#[derive(Clone, Copy)]
struct AcknowledgedGroup {
    node: i64,
    number: i64,
    /// The wall clock, since that goes on while the machine is suspended.
    at: SystemTime,
}

impl CommitHistory {
    /// Notes a commit. This must come before any caller hears of the commit.
    pub fn acknowledge(&self, node: i64, number: i64) {
        *self.last.lock() = Some(AcknowledgedGroup { node, number, at: SystemTime::now() });
    }

    /// Interrupts the turns of all tenants if the server lacks the last acknowledged commit.
    pub async fn check(&self, client: &Client) -> Result<(), tokio_postgres::Error> {
        let Some(AcknowledgedGroup { node, number, at }) = *self.last.lock() else { return Ok(()) };
        let age_ms = int(at.elapsed().unwrap_or_default().as_millis());
        let params: &SqlParams = &[&VERSION, &node, &number, &age_ms];
        let row = client.query_one("SELECT check_history($1, $2, $3, $4)", params).await?;
        if row.get(0) {
            tracing::error!(
                "the database has lost commits, so all unfinished turns are interrupted: use \
                 synchronous replication to prevent this"
            );
        }
        Ok(())
    }
}
