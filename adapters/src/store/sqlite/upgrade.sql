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
