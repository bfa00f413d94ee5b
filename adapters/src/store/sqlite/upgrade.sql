-- From format 1 to format 2. Records stay as they were written.

ALTER TABLE catalogs RENAME TO old_catalogs;

CREATE TABLE catalogs (
    tenant TEXT PRIMARY KEY,
    generation INTEGER NOT NULL,
    -- Ahead of the body, so that checking it reads none of that.
    hash INTEGER NOT NULL,
    body TEXT NOT NULL
);

-- A hash is only ever compared, so any value that is unlikely to repeat will do.
INSERT INTO catalogs SELECT tenant, generation, random(), body FROM old_catalogs;
DROP TABLE old_catalogs;

ALTER TABLE usage ADD COLUMN cache_write INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN reasoning INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN estimated INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN cost INTEGER;
ALTER TABLE spending ADD COLUMN cost INTEGER NOT NULL DEFAULT 0;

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
