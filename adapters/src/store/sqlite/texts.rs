//! Stores each text once, with a reference count. A transaction writes each count once, however
//! many of its sessions use the text.

use std::collections::BTreeMap;

use onbook_protocol::{Hash, TenantId, Text};
use rusqlite::{Connection, OptionalExtension, Result, Row, types::ValueRef};

/// The text ids that one transaction has looked up, and its buffered changes to their counts.
#[derive(Default)]
pub struct TextRefCounts {
    ids: BTreeMap<Hash, (TenantId, i64)>,
    /// The changes to counts that are still to be written.
    uses: BTreeMap<i64, i64>,
}

impl TextRefCounts {
    /// Adds a reference to each text. Returns their ids and a checksum, for
    /// [`release_references`](Self::release_references).
    pub fn add_references(
        &mut self,
        db: &Connection,
        tenant: &TenantId,
        texts: &[Text],
    ) -> Result<Vec<u8>> {
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        let mut ids = Vec::with_capacity(texts.len() * size_of::<i64>() + size_of::<u32>());
        for text in texts {
            let id = self.id(db, tenant, text)?;
            *self.uses.entry(id).or_default() += 1;
            ids.extend(id.to_le_bytes());
        }
        ids.extend(crc32fast::hash(&ids).to_le_bytes());
        Ok(ids)
    }

    /// Removes the references in a list of ids. A damaged list releases nothing, since it may name
    /// the texts of other sessions.
    pub fn release_references(&mut self, list: &[u8]) {
        let Some((ids, checksum)) = list.split_last_chunk() else { return };
        if crc32fast::hash(ids).to_le_bytes() != *checksum {
            return;
        }
        for id in ids.as_chunks().0 {
            *self.uses.entry(i64::from_le_bytes(*id)).or_default() -= 1;
        }
    }

    /// Writes the counts, and deletes the texts that have no use left.
    pub fn flush(&mut self, db: &Connection) -> Result<()> {
        for (id, change) in std::mem::take(self).uses {
            let sql = "INSERT INTO uses (text, count) VALUES (?1, ?2)
                       ON CONFLICT DO UPDATE SET count = count + ?2";
            db.prepare_cached(sql)?.execute((id, change))?;
            let unused = "DELETE FROM uses WHERE text = ? AND count <= 0";
            if change <= 0 && db.prepare_cached(unused)?.execute([id])? > 0 {
                db.prepare_cached("DELETE FROM texts WHERE id = ?")?.execute([id])?;
            }
        }
        Ok(())
    }

    /// The id of the text's row. The body is written only if there is no row yet, or if the stored
    /// body is damaged and would break every session that uses it.
    fn id(&mut self, db: &Connection, tenant: &TenantId, text: &Text) -> Result<i64> {
        let hash = text.hash();
        if let Some((_, id)) = self.ids.get(&hash).filter(|(known, _)| known == tenant) {
            return Ok(*id);
        }
        let key = (tenant.as_str(), hash.as_bytes());
        let mut select =
            db.prepare_cached("SELECT id, body FROM texts WHERE tenant = ? AND hash = ?")?;
        let read =
            |row: &Row| Ok((row.get(0)?, row.get_ref(1)? == ValueRef::Text(text.as_bytes())));
        let id = match select.query_row(key, read).optional()? {
            Some((id, true)) => id,
            Some((id, false)) => {
                db.execute("UPDATE texts SET body = ? WHERE id = ?", (text.as_str(), id))?;
                id
            }
            None => {
                let sql = "INSERT INTO texts (tenant, hash, body) VALUES (?, ?, ?)";
                db.prepare_cached(sql)?.insert((key.0, key.1, text.as_str()))?
            }
        };
        self.ids.insert(hash, (tenant.clone(), id));
        Ok(id)
    }
}
