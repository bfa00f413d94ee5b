//! What each table of the target is made from.

use tokio_postgres::types::Type;

pub struct TableMapping {
    pub name: &'static str,
    pub columns: &'static [(&'static str, Type)],
    /// The source's columns, in the same order. Not all rows come from here.
    pub select: &'static str,
}

const INT: Type = Type::INT8;
const DAY: Type = Type::INT4;
const BYTES: Type = Type::BYTEA;
const TENANT: (&str, Type) = ("tenant", Type::TEXT);

#[rustfmt::skip]
pub static TABLES: [TableMapping; 14] = [
    TableMapping {
        name: "sessions",
        columns: &[("slot", INT), ("epoch", INT), ("last", INT), ("snapshot", INT), TENANT, ("id", Type::TEXT)],
        select: "slot, epoch, last, snapshot, tenant, id",
    },
    TableMapping {
        name: "records",
        columns: &[("slot", INT), ("seq", INT), ("body", BYTES)],
        select: "slot, seq, body",
    },
    TableMapping {
        name: "listings",
        columns: &[
            ("slot", INT), ("updated_ms", INT), TENANT, ("id", Type::TEXT), ("person", BYTES),
            ("cwd", BYTES), ("title", BYTES), ("body", BYTES),
        ],
        select: "slot, updated_ms, tenant, id, user, cwd, title, body",
    },
    TableMapping {
        name: "texts",
        columns: &[("id", INT), TENANT, ("hash", BYTES), ("body", BYTES)],
        select: "id, tenant, hash, body",
    },
    TableMapping { name: "uses", columns: &[("slot", INT), ("text", INT)], select: "" },
    TableMapping {
        name: "catalogs",
        columns: &[TENANT, ("generation", INT), ("body", BYTES), ("hash", INT)],
        select: "",
    },
    TableMapping {
        name: "session_counts",
        columns: &[TENANT, ("sessions", INT)],
        select: "tenant, sessions",
    },
    TableMapping {
        name: "usage",
        columns: &[
            ("requests", INT), ("input", INT), ("cached", INT), ("output", INT), ("day", DAY),
            TENANT, ("session", Type::TEXT), ("person", BYTES), ("model", BYTES),
            ("cache_write", INT), ("reasoning", INT), ("estimated", Type::INT4), ("cost", INT),
        ],
        select: "requests, input, cached, output, day, tenant, session, user, model,
                 cache_write, reasoning, estimated, cost",
    },
    TableMapping {
        name: "spending",
        columns: &[TENANT, ("day", DAY), ("share", Type::INT4), ("tokens", INT), ("cost", INT)],
        select: "tenant, day, 0, tokens, cost",
    },
    TableMapping {
        name: "tokens",
        columns: &[("hash", BYTES), TENANT, ("id", BYTES), ("body", BYTES)],
        select: "hash, tenant, id, body",
    },
    TableMapping {
        name: "token_counts",
        columns: &[("added", INT), ("revoked", INT)],
        select: "added, revoked",
    },
    TableMapping {
        name: "documents",
        columns: &[TENANT, ("shelf", Type::TEXT), ("key", BYTES), ("body", BYTES)],
        select: "tenant, shelf, key, body",
    },
    TableMapping {
        name: "due_times",
        columns: &[("slot", INT), ("due_ms", INT), TENANT],
        select: "slot, due_ms, tenant",
    },
    TableMapping {
        name: "inbox",
        columns: &[("slot", INT), TENANT, ("session", Type::TEXT), ("key", BYTES), ("message", BYTES)],
        select: "",
    },
];

/// A row's values, each as PostgreSQL sends it in binary. `None` is null.
pub type RowCells = Vec<Option<Vec<u8>>>;

/// A checksum of a set of rows that does not depend on their order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct RowsDigest {
    pub rows: u64,
    sum: u128,
}

impl RowsDigest {
    pub fn add(&mut self, row: &RowCells) {
        let mut hasher = blake3::Hasher::new();
        let mut hash = [0; 16];
        for cell in row {
            let length = cell.as_ref().map_or(u64::MAX, |bytes| bytes.len() as u64);
            hasher.update(&length.to_le_bytes()).update(cell.as_deref().unwrap_or_default());
        }
        hasher.finalize_xof().fill(&mut hash);
        self.rows += 1;
        self.sum = self.sum.wrapping_add(u128::from_le_bytes(hash));
    }
}
