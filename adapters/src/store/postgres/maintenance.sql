-- Bundles are stored before a catalog names them, so only their age shows that they are abandoned.
-- `shelved` is when a document was last written.
ALTER TABLE documents ADD shelved timestamptz NOT NULL DEFAULT now();

CREATE FUNCTION note_shelving() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.shelved := now();
    RETURN NEW;
END $$;

CREATE TRIGGER note_shelving BEFORE UPDATE OF body ON documents
FOR EACH ROW EXECUTE FUNCTION note_shelving();

-- Deletes those of the sessions that are still as they were found, and returns their ids.
CREATE FUNCTION expire(format integer, its_tenant text, slots bigint[], epochs bigint[], lasts bigint[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    unchanged bigint[];
    ids text[];
BEGIN
    PERFORM check_format(format);
    PERFORM pg_advisory_xact_lock(lock_of(its_tenant));
    SELECT array_agg(slot), array_agg(id) INTO unchanged, ids
    FROM unnest(slots, epochs, lasts) AS aged (slot, epoch, last)
        JOIN sessions USING (slot, epoch, last)
    WHERE tenant = its_tenant;
    IF unchanged IS NOT NULL THEN
        PERFORM forget(its_tenant, unchanged);
    END IF;
    RETURN coalesce(ids, '{}');
END $$;

-- Frees some of the texts and files that only earlier catalogs needed. Returns whether it did.
CREATE FUNCTION tidy_some(
    format integer, its_tenant text, its_generation bigint, its_hash bigint,
    hashes bytea[], its_shelf text, keys bytea[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    unused bigint[];
BEGIN
    PERFORM check_format(format);
    PERFORM pg_advisory_xact_lock(lock_of(its_tenant));
    IF EXISTS (SELECT FROM catalogs
               WHERE tenant = its_tenant AND (generation, hash) <> (its_generation, its_hash)) THEN
        RETURN false;
    END IF;
    unused := ARRAY(
        SELECT id FROM uses JOIN texts ON id = text
        WHERE slot = 0 AND tenant = its_tenant AND hash <> ALL (hashes) LIMIT 256);
    DELETE FROM uses WHERE slot = 0 AND text = ANY (unused);
    DELETE FROM texts WHERE id = ANY (unused)
        AND (SELECT slot FROM uses WHERE text = texts.id LIMIT 1) IS NULL;
    -- Shelving takes no tenant's lock. A row that it renews meanwhile is judged again once locked.
    DELETE FROM documents WHERE tenant = its_tenant AND shelf = its_shelf AND key = ANY (ARRAY(
        SELECT key FROM documents
        WHERE tenant = its_tenant AND shelf = its_shelf AND key <> ALL (keys)
            AND shelved < now() - interval '1 day'
        LIMIT 16 FOR UPDATE));
    RETURN FOUND OR unused <> '{}';
END $$;
