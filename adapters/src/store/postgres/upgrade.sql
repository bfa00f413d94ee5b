-- From format 1 to format 2. Records stay as they were written. The functions are created again
-- after this.

-- A hash is only ever compared, so it need not be the one that Onbook would work out.
ALTER TABLE catalogs ADD COLUMN hash bigint NOT NULL DEFAULT 0;
UPDATE catalogs SET hash = ('x' || encode(substring(sha256(body) FOR 8), 'hex'))::bit(64)::bigint;
ALTER TABLE onbook ADD COLUMN origin text;
ALTER TABLE nodes ADD COLUMN config bytea;
ALTER TABLE asks ADD COLUMN proposal bytea;
ALTER TABLE usage ADD COLUMN cache_write bigint NOT NULL DEFAULT 0,
    ADD COLUMN reasoning bigint NOT NULL DEFAULT 0, ADD COLUMN estimated integer NOT NULL DEFAULT 0,
    ADD COLUMN cost bigint;
ALTER TABLE spending ADD COLUMN cost bigint NOT NULL DEFAULT 0;

-- The last group of each node that was removed in the past day, for `check_history`.
CREATE TABLE removed_nodes (
    node bigint PRIMARY KEY,
    number bigint NOT NULL,
    removed timestamptz NOT NULL
);
CREATE INDEX removed_nodes_by_time ON removed_nodes (removed);

-- When a node that resumes turns should wake a session that has no owner. Only a session with such
-- turns has a row. As a column of `sessions`, each change would touch all the indexes of that table.
-- Rows come and go with every turn and polls step over the dead ones, so vacuuming does not wait
-- for a share of the table.
CREATE TABLE due_times (
    slot bigint PRIMARY KEY,
    due_ms bigint NOT NULL,
    tenant text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX due_times_by_time ON due_times (due_ms);

-- An input has a body, and a message once it is answered. A request to the owner has only a message.
CREATE TABLE inbox (
    slot bigint NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    session text COLLATE "C" NOT NULL,
    key bytea NOT NULL,
    person bytea,
    message bytea,
    body bytea,
    PRIMARY KEY (tenant, session, key)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX inbox_messages ON inbox (slot) WHERE message IS NOT NULL;
CREATE INDEX inbox_open ON inbox (tenant, session, key) WHERE message IS NULL;
CREATE INDEX inbox_open_by_person ON inbox (tenant, sha256(person), session, key)
    WHERE message IS NULL AND person IS NOT NULL;

-- Their arguments have changed.
DROP FUNCTION renew, commit_group, put_catalog, tidy_some;
