-- From format 1 to format 2. Records stay as they were written. The functions are created again
-- after this.

-- A hash is only ever compared, so it need not be the one that Onbook would work out.
ALTER TABLE catalogs ADD COLUMN hash bigint NOT NULL DEFAULT 0;
UPDATE catalogs SET hash = ('x' || encode(substring(sha256(body) FOR 8), 'hex'))::bit(64)::bigint;
ALTER TABLE nodes ADD COLUMN config bytea;
ALTER TABLE usage ADD COLUMN cache_write bigint NOT NULL DEFAULT 0,
    ADD COLUMN reasoning bigint NOT NULL DEFAULT 0, ADD COLUMN estimated integer NOT NULL DEFAULT 0;

-- Their arguments have changed.
DROP FUNCTION renew, commit_group, put_catalog, tidy_some;
