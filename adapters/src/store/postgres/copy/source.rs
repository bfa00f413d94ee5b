//! One snapshot of a SQLite store and its home, as the rows that PostgreSQL should hold.

use std::{collections::BTreeSet, fmt::Display, path::Path};

use onbook_actors::{
    decode_catalog, encode_catalog,
    ports::{Bundle, INTERRUPT_KEY, StoredCatalog},
};
use onbook_protocol::{CatalogState, Entry, Error, ErrorCode, HoldsText, Result, TenantId};
use rusqlite::{Connection, Row, types::ValueRef};
use tokio_postgres::types::Type;

use super::tables::{RowCells, TABLES, TableMapping};
use crate::{disk::Disk, store::sqlite};

pub struct CopySource {
    db: Connection,
    disk: Disk,
}

type RowSink<'a> = &'a mut dyn FnMut(RowCells) -> Result<()>;

impl CopySource {
    pub fn open(path: &Path, disk: Disk) -> Result<Self> {
        Ok(Self { db: sqlite::snapshot(path)?, disk })
    }

    /// About how many rows there are.
    pub fn size(&self) -> Result<u64> {
        let count = |table: &TableMapping| {
            let sql = format!("SELECT count(*) FROM {}", table.name);
            self.db.query_row(&sql, [], |row| row.get::<_, u64>(0)).map_err(unreadable)
        };
        TABLES.iter().map(count).sum()
    }

    pub fn read(&self, table: &TableMapping, sink: RowSink) -> Result<()> {
        if !table.select.is_empty() {
            self.select(table, &format!("SELECT {} FROM {}", table.select, table.name), sink)?;
        }
        match table.name {
            "uses" => self.uses(sink),
            "catalogs" => self.catalogs(sink),
            "documents" => self.bundles(sink),
            "inbox" => self.requests(table, sink),
            _ => Ok(()),
        }
    }

    /// Passes on the rows of a statement that selects the table's columns.
    fn select(&self, table: &TableMapping, sql: &str, sink: RowSink) -> Result<()> {
        self.for_each_row(sql, |row| {
            let cells = table.columns.iter().enumerate().map(|(at, it)| cell(row, at, &it.1));
            sink(cells.collect::<Result<_>>()?)
        })
    }

    /// The source may go on to run the calls of its unfinished turns. So the copy gets no inputs, and
    /// a request to interrupt each session that has a due time.
    fn requests(&self, table: &TableMapping, sink: RowSink) -> Result<()> {
        let sql = format!(
            "SELECT slot, tenant, session, key, message FROM inbox WHERE body IS NULL
             UNION ALL
             SELECT slot, s.tenant, id, '{INTERRUPT_KEY}', ''
             FROM due_times CROSS JOIN sessions s USING (slot)
             WHERE NOT EXISTS (SELECT 1 FROM inbox
                 WHERE tenant = s.tenant AND session = s.id AND key = '{INTERRUPT_KEY}' AND body IS NULL)"
        );
        self.select(table, &sql, sink)
    }

    /// SQLite counts a text's uses, and PostgreSQL lists them. Slot 0 stands for the catalogs.
    fn uses(&self, sink: RowSink) -> Result<()> {
        let mut session = 0;
        let mut seen = BTreeSet::new();
        self.for_each_row(
            "SELECT slot, texts FROM records WHERE length(texts) > 0 ORDER BY slot",
            |row| {
                let (slot, ids): (i64, Vec<u8>) = row.try_into().map_err(unreadable)?;
                if session != slot {
                    session = slot;
                    seen.clear();
                }
                let ids = ids.as_chunks().0.iter().map(|id| i64::from_le_bytes(*id));
                for id in ids {
                    if seen.insert(id) {
                        sink(vec![int(slot), int(id)])?;
                    }
                }
                Ok(())
            },
        )?;
        self.for_each_catalog(|tenant, _, entry| {
            let Some(mut entry) = entry else { return Ok(()) };
            let mut hashes =
                BTreeSet::from_iter(entry.data.past.kept.iter().map(|it| it.difference));
            entry.data.visit_text(&mut |text| {
                if text.is_reference() {
                    hashes.insert(text.hash());
                }
            });
            for hash in hashes {
                let sql = "SELECT id FROM texts WHERE tenant = ? AND hash = ?";
                let id = self.db.query_row(sql, (tenant.as_str(), hash.as_bytes()), |it| it.get(0));
                sink(vec![int(0), int(id.map_err(unreadable)?)])?;
            }
            Ok(())
        })
    }

    /// Copies the catalogs. Each keeps its generation. If the tenant's skills had no copy, it gains the hash
    /// of their bundle.
    fn catalogs(&self, sink: RowSink) -> Result<()> {
        self.for_each_catalog(|tenant, mut stored, entry| {
            if let Some(mut entry) = entry
                && let Some(skills) = self.skills(tenant, &entry.data)?
            {
                entry.data.tenant.files = Some(skills.hash());
                stored = encode_catalog(tenant, stored.id.generation, &entry)?;
            }
            sink(vec![
                text(tenant.as_str()),
                int(stored.id.generation.cast_signed()),
                text(stored.body),
                int(stored.id.hash),
            ])
        })
    }

    fn bundles(&self, sink: RowSink) -> Result<()> {
        self.for_each_catalog(|tenant, _, entry| {
            let Some(entry) = entry else { return Ok(()) };
            let mut seen = BTreeSet::new();
            let mut write_bundle = |content, bundle: Bundle| -> Result<()> {
                for (key, body) in bundle.documents(content) {
                    if seen.insert(key.clone()) {
                        sink(vec![
                            text(tenant.as_str()),
                            text(Bundle::COLLECTION),
                            text(key),
                            text(body),
                        ])?;
                    }
                }
                Ok(())
            };
            let in_force = CatalogState { past: Default::default(), ..entry.data.clone() }.copies();
            for (copy, content) in entry.data.copies() {
                match self.disk.pack_copy_blocking(tenant, &copy) {
                    // Only a rollback needs it, and that says what is missing.
                    Err(error) if !in_force.contains_key(&copy) => {
                        tracing::warn!(%tenant, %error, "the files of an earlier generation are left out");
                    }
                    bundle => write_bundle(content, bundle?)?,
                }
            }
            if let Some(skills) = self.skills(tenant, &entry.data)? {
                write_bundle(skills.hash(), skills)?;
            }
            Ok(())
        })
    }

    fn skills(&self, tenant: &TenantId, state: &CatalogState) -> Result<Option<Bundle>> {
        let has_no_copy = !state.tenant.skills.is_empty() && state.tenant.files.is_none();
        let pack = || Ok(self.disk.pack_skills_blocking(tenant, &state.tenant)?.bundle);
        has_no_copy.then(pack).transpose()
    }

    /// Visits each tenant's catalog. A deleted tenant's catalog has no entry.
    fn for_each_catalog(
        &self,
        mut visit: impl FnMut(&TenantId, StoredCatalog, Option<Entry<CatalogState>>) -> Result<()>,
    ) -> Result<()> {
        self.for_each_row("SELECT tenant, generation, body FROM catalogs", |row| {
            let (tenant, generation, body): (String, _, _) = row.try_into().map_err(unreadable)?;
            let tenant = tenant.parse()?;
            let stored = StoredCatalog::new(generation, body);
            let entry = decode_catalog(&tenant, &stored)?;
            visit(&tenant, stored, entry)
        })
    }

    fn for_each_row(&self, sql: &str, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut select = self.db.prepare(sql).map_err(unreadable)?;
        let mut rows = select.query([]).map_err(unreadable)?;
        while let Some(row) = rows.next().map_err(unreadable)? {
            visit(row)?;
        }
        Ok(())
    }
}

fn cell(row: &Row, column: usize, kind: &Type) -> Result<Option<Vec<u8>>> {
    Ok(match (row.get_ref(column).map_err(unreadable)?, kind) {
        (ValueRef::Null, _) => None,
        (ValueRef::Integer(number), &Type::INT8) => int(number),
        (ValueRef::Integer(number), &Type::INT4) => {
            Some(i32::try_from(number).map_err(unreadable)?.to_be_bytes().into())
        }
        (ValueRef::Text(bytes) | ValueRef::Blob(bytes), &Type::TEXT | &Type::BYTEA) => text(bytes),
        _ => return Err(unreadable("a value has the wrong type")),
    })
}

fn int(number: i64) -> Option<Vec<u8>> {
    Some(number.to_be_bytes().into())
}

fn text(bytes: impl Into<Vec<u8>>) -> Option<Vec<u8>> {
    Some(bytes.into())
}

fn unreadable(cause: impl Display) -> Error {
    let message = format!("cannot read the SQLite store ({cause}); restore it from a backup");
    Error::new(ErrorCode::Damaged, message)
}
