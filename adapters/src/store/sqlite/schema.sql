-- Random bytes that distinguish this store from one that replaces it.
CREATE TABLE birthmark (bytes BLOB NOT NULL);
INSERT INTO birthmark VALUES (randomblob(16));

-- Every append rewrites its session's row, so the row is narrow.
CREATE TABLE sessions (
    slot INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    owner INTEGER,
    last INTEGER NOT NULL,
    head INTEGER,
    snapshot INTEGER,
    UNIQUE (tenant, id)
);

-- Records are in order of arrival, so that a commit for many sessions fills few pages. A session's
-- records are found from its `head`, by `previous`. `texts` lists what a commit uses, as 8-byte
-- little-endian ids and then their CRC-32.
CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    slot INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    previous INTEGER,
    texts BLOB,
    body TEXT NOT NULL
);

CREATE TABLE listings (
    slot INTEGER PRIMARY KEY,
    tenant TEXT NOT NULL,
    updated_ms INTEGER NOT NULL,
    id TEXT NOT NULL,
    user TEXT,
    cwd BLOB NOT NULL,
    title BLOB NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX listings_by_time ON listings (tenant, updated_ms, id);
CREATE INDEX listings_by_user ON listings (tenant, user, updated_ms, id) WHERE user IS NOT NULL;
CREATE INDEX listings_by_cwd ON listings (tenant, cwd, updated_ms, id);

CREATE TABLE texts (
    id INTEGER PRIMARY KEY,
    tenant TEXT NOT NULL,
    hash BLOB NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (tenant, hash)
);

-- How often records and catalogs refer to each text.
CREATE TABLE uses (
    text INTEGER PRIMARY KEY,
    count INTEGER NOT NULL
);

CREATE TABLE catalogs (
    tenant TEXT PRIMARY KEY,
    generation INTEGER NOT NULL,
    -- Ahead of the body, so that checking it reads none of that.
    hash INTEGER NOT NULL,
    body TEXT NOT NULL
);

-- The texts of a tenant's catalog, and those of earlier catalogs until an expiry releases them.
CREATE TABLE catalog_texts (
    tenant TEXT NOT NULL,
    text INTEGER NOT NULL,
    PRIMARY KEY (tenant, text)
) WITHOUT ROWID;

-- Kept so that a quota need not count rows.
CREATE TABLE session_counts (
    tenant TEXT PRIMARY KEY,
    sessions INTEGER NOT NULL
) WITHOUT ROWID;

-- Days are counted from 1970-01-01.
CREATE TABLE usage (
    tenant TEXT NOT NULL,
    day INTEGER NOT NULL,
    user TEXT,
    session TEXT NOT NULL,
    model TEXT NOT NULL,
    requests INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_write INTEGER NOT NULL DEFAULT 0,
    reasoning INTEGER NOT NULL DEFAULT 0,
    -- 1 if any of the requests was estimated.
    estimated INTEGER NOT NULL DEFAULT 0,
    -- In billionths. Null if none of the requests had a price.
    cost INTEGER
);
-- To a unique index, no two nulls are equal.
CREATE UNIQUE INDEX usage_by_session ON usage (tenant, session, day, model, ifnull(user, 0));
CREATE INDEX usage_by_user ON usage (tenant, user, day) WHERE user IS NOT NULL;
CREATE INDEX usage_by_day ON usage (tenant, day);

-- The input, output and cost in `usage`, kept so that a quota reads one row for each day.
CREATE TABLE spending (
    tenant TEXT NOT NULL,
    day INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    cost INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, day)
) WITHOUT ROWID;

CREATE TABLE tokens (
    hash BLOB PRIMARY KEY,
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (tenant, id)
) WITHOUT ROWID;

CREATE TABLE token_counts (added INTEGER NOT NULL, revoked INTEGER NOT NULL);
INSERT INTO token_counts VALUES (0, 0);

CREATE TABLE documents (
    tenant TEXT NOT NULL,
    shelf TEXT NOT NULL,
    key TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (tenant, shelf, key)
);

-- When a process that resumes turns should wake a session that has no owner. Only a session with
-- such turns has a row.
CREATE TABLE due_times (
    slot INTEGER PRIMARY KEY,
    tenant TEXT NOT NULL,
    due_ms INTEGER NOT NULL
);
CREATE INDEX due_times_by_time ON due_times (due_ms);

-- An input has a body, and a message once it is answered. A request to the owner has only a message.
CREATE TABLE inbox (
    slot INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    session TEXT NOT NULL,
    key TEXT NOT NULL,
    user TEXT,
    message TEXT,
    body TEXT,
    UNIQUE (tenant, session, key)
);
CREATE INDEX inbox_messages ON inbox (slot) WHERE message IS NOT NULL;
CREATE INDEX inbox_open ON inbox (tenant, session, key) WHERE message IS NULL;
CREATE INDEX inbox_open_by_user ON inbox (tenant, user, session, key)
    WHERE message IS NULL AND user IS NOT NULL;
