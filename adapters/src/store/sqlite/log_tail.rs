//! Finds a session's records, which form a linked list from the newest back. The table therefore
//! needs no index: with one, a commit for 10,000 sessions would rewrite a page for each of them.

use onbook_protocol::Seq;
use rusqlite::{Connection, Result, Row};

/// Where a session's records end.
#[derive(Clone, Copy)]
pub struct LogTail {
    pub slot: u64,
    pub last: Seq,
    /// The row of the last record.
    pub head: Option<i64>,
}

impl LogTail {
    /// Reads the first three columns: `slot`, `last` and `head`.
    pub fn of(row: &Row) -> Result<Self> {
        Ok(Self { slot: row.get(0)?, last: row.get(1)?, head: row.get(2)? })
    }

    /// Maps the `body`, `seq`, `id` and `texts` of each record from `first` on, oldest first. If
    /// the session is damaged, there may be gaps, or records past `last`.
    pub fn map_records<T>(
        self,
        db: &Connection,
        first: Seq,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut select = db.prepare_cached(
            "SELECT body, seq, id, texts, previous FROM records WHERE id = ? AND slot = ? AND seq = ?",
        )?;
        let mut found = Vec::new();
        let mut id = self.head;
        // The last record is fetched even if it is not wanted, to verify `last`.
        for seq in (first.min(self.last)..=self.last).rev() {
            let mut rows = select.query((id, self.slot, seq))?;
            let Some(row) = rows.next()? else {
                // The session is damaged. What is left of it can still be found, slowly.
                let sql = "SELECT body, seq, id, texts FROM records
                           WHERE slot = ? AND seq >= ? ORDER BY seq";
                return db.prepare(sql)?.query_map((self.slot, first), read)?.collect();
            };
            id = row.get(4).unwrap_or_default();
            if seq >= first {
                found.push(read(row)?);
            }
        }
        found.reverse();
        Ok(found)
    }
}
