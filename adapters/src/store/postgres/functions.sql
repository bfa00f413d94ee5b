-- Each write is one call, so no lock is held while a node computes, is paused or is disconnected.

CREATE OR REPLACE FUNCTION check_format(expected integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT version FROM onbook) <> expected THEN
        RAISE 'a newer Onbook has changed its format: upgrade Onbook';
    END IF;
END $$;

-- The key of a tenant's advisory lock. Group commits hold the lock shared. A change to the catalog
-- or a deletion holds it exclusively. What a group reads once it has the lock therefore stays true
-- until it commits. Tenants share 64 locks, because the server's lock table is limited.
CREATE OR REPLACE FUNCTION lock_of(tenant text) RETURNS bigint LANGUAGE sql STABLE
RETURN hashtext(current_schema())::bigint << 32 | (hashtext(tenant) & 63);

-- Renews a node's lease, or registers the node as `fresh` if it has been removed. Returns its id.
--
-- It also removes the nodes whose leases have run out, unless the fault may be the database's:
-- after a restart, or a gap in this node's own renewals, the others get a whole lease to come back.
CREATE OR REPLACE FUNCTION renew(
    format integer, me bigint, fresh bigint, lease_ms bigint, reached_at bytea, its_config bytea
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    lease interval := lease_ms * interval '1 ms';
    moment timestamptz := clock_timestamp();
    steady_from timestamptz := moment;
BEGIN
    PERFORM check_format(format);
    UPDATE nodes SET
        expires = greatest(expires, moment + lease),
        steady = CASE WHEN expires < moment + lease / 2 THEN moment + lease ELSE steady END,
        address = coalesce(reached_at, address),
        config = its_config
    WHERE id = me RETURNING steady INTO steady_from;
    IF NOT FOUND THEN
        me := fresh;
        INSERT INTO nodes VALUES (me, moment + lease, moment, reached_at, its_config);
        INSERT INTO groups VALUES (me, 0);
    END IF;
    IF moment >= greatest(steady_from, pg_postmaster_start_time() + lease) THEN
        DELETE FROM nodes WHERE id IN (
            SELECT id FROM nodes WHERE expires < moment FOR UPDATE SKIP LOCKED);
        WITH gone AS (
            DELETE FROM groups WHERE node IN (
                SELECT node FROM groups WHERE node NOT IN (SELECT id FROM nodes)
                FOR UPDATE SKIP LOCKED)
            RETURNING node, number)
        INSERT INTO removed_nodes SELECT node, number, moment FROM gone WHERE number > 0
        ON CONFLICT DO NOTHING;
        DELETE FROM removed_nodes WHERE node = ANY (ARRAY(
            SELECT node FROM removed_nodes WHERE removed < moment - interval '24 hours'
            FOR UPDATE SKIP LOCKED));
        DELETE FROM asks WHERE (round, node) IN (
            SELECT round, node FROM asks WHERE due < moment - 2 * lease FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN me;
END $$;

-- Checks each job separately, and stores the data of those that pass. A job's verdict is its
-- session's slot, or one of the refusals below. There are no verdicts if the node has been removed.
--
-- Jobs come sorted by tenant, then creations first, then by id, and texts by tenant and hash. All
-- nodes therefore take their locks in one order, and none deadlocks.
CREATE OR REPLACE FUNCTION commit_group(
    format integer, me bigint, group_number bigint,
    kinds text[], tenants text[], ids text[], slots bigint[], held_epochs bigint[], afters bigint[],
    lasts bigint[], snapshots bigint[], generations bigint[], catalog_hashes bigint[], quotas bigint[],
    record_jobs integer[], record_seqs bigint[], record_bodies bytea[],
    listing_jobs integer[], listing_times bigint[], listing_people bytea[], listing_cwds bytea[],
    listing_titles bytea[], listing_bodies bytea[],
    text_tenants text[], text_hashes bytea[], text_bodies bytea[],
    use_jobs integer[], use_texts integer[],
    charge_jobs integer[], charge_days integer[], charge_people bytea[], charge_models bytea[],
    charge_inputs bigint[], charge_cached bigint[], charge_outputs bigint[],
    charge_cache_writes bigint[], charge_reasoning bigint[], charge_estimated integer[],
    charge_costs bigint[],
    pending_jobs integer[], pending_times bigint[], closed_jobs integer[], closed_keys bytea[],
    opened_jobs integer[], opened_keys bytea[], opened_people bytea[], opened_bodies bytea[],
    OUT verdicts bigint[], OUT epochs bigint[]
) LANGUAGE plpgsql
-- A plan that was made while the tables were small must stay good when they are large.
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    not_found CONSTANT bigint := -1;
    taken CONSTANT bigint := -2;
    owned CONSTANT bigint := -3;
    fenced CONSTANT bigint := -4;
    catalog_moved CONSTANT bigint := -5;
    no_room CONSTANT bigint := -6;
    previous groups;
    this_tenant text;
    its_generation bigint;
    its_hash bigint;
    population bigint;
    verdict bigint;
    new_epoch bigint;
    text_ids bigint[];
    n integer;
BEGIN
    PERFORM check_format(format);
    SELECT * INTO previous FROM groups WHERE node = me FOR UPDATE;
    IF previous.number = group_number THEN
        verdicts := previous.verdicts;
        epochs := previous.epochs;
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock_shared(lock)
    FROM (SELECT DISTINCT lock_of(name) AS lock FROM (SELECT DISTINCT unnest(tenants)) AS t (name)
          ORDER BY 1) AS locks;
    -- A group that arrives after a later one was given up long ago.
    IF previous.number > group_number OR NOT EXISTS (SELECT FROM nodes WHERE id = me) THEN
        RETURN;
    END IF;

    FOR job IN 1 .. cardinality(kinds) LOOP
        IF this_tenant IS DISTINCT FROM tenants[job] THEN
            this_tenant := tenants[job];
            SELECT generation, hash INTO its_generation, its_hash
            FROM catalogs WHERE tenant = this_tenant;
            IF kinds[job] = 'create' THEN
                INSERT INTO session_counts AS c VALUES (this_tenant, 0)
                ON CONFLICT (tenant) DO UPDATE SET sessions = c.sessions
                RETURNING sessions INTO population;
            END IF;
        END IF;
        new_epoch := 1;

        IF (coalesce(its_generation, 0), coalesce(its_hash, 0))
            <> (generations[job], catalog_hashes[job])
        THEN
            -- `catalog_moved` would tell a caller who repeats a stored batch that it was not stored.
            PERFORM FROM sessions WHERE slot = slots[job] AND last > afters[job];
            verdict := CASE WHEN FOUND THEN fenced ELSE catalog_moved END;
        ELSIF kinds[job] = 'append' THEN
            UPDATE sessions SET last = lasts[job], snapshot = coalesce(snapshots[job], snapshot)
            WHERE slot = slots[job]
                AND (epoch, owner, last, tenant, id)
                    IS NOT DISTINCT FROM (held_epochs[job], me, afters[job], this_tenant, ids[job]);
            verdict := CASE WHEN FOUND THEN slots[job] ELSE fenced END;
        ELSIF kinds[job] = 'release' THEN
            -- With no lease, it gives up whichever this node has.
            UPDATE sessions SET owner = NULL, epoch = epoch + 1
            WHERE tenant = this_tenant AND id = ids[job]
                AND coalesce((slot, epoch) = (slots[job], held_epochs[job]), owner = me);
            verdict := 0;
        ELSIF NOT EXISTS (SELECT FROM sessions WHERE tenant = this_tenant AND id = ids[job]) THEN
            IF kinds[job] = 'claim' THEN
                verdict := not_found;
            ELSIF population >= quotas[job] THEN
                verdict := no_room;
            ELSIF afters[job] <> 0 THEN
                verdict := fenced;
            ELSE
                INSERT INTO sessions (epoch, last, snapshot, owner, tenant, id)
                VALUES (1, lasts[job], snapshots[job], me, this_tenant, ids[job])
                RETURNING slot INTO verdict;
                population := population + 1;
            END IF;
        ELSIF kinds[job] = 'create' THEN
            verdict := taken;
        ELSE
            -- Locked first, so that the owner is judged by what is known after any wait.
            PERFORM FROM sessions WHERE tenant = this_tenant AND id = ids[job] FOR UPDATE;
            UPDATE sessions s SET owner = me, epoch = epoch + 1, claimed = pg_current_xact_id()
            WHERE tenant = this_tenant AND id = ids[job]
                AND NOT EXISTS (SELECT FROM nodes WHERE nodes.id = s.owner AND nodes.id <> me)
            RETURNING slot, epoch INTO verdict, new_epoch;
            verdict := coalesce(verdict, owned);
        END IF;

        IF kinds[job] = 'create'
            AND (kinds[job + 1], tenants[job + 1]) IS DISTINCT FROM ('create', this_tenant)
        THEN
            UPDATE session_counts SET sessions = population WHERE tenant = this_tenant;
        END IF;
        verdicts[job] := verdict;
        epochs[job] := coalesce(new_epoch, 0);
    END LOOP;

    INSERT INTO records
    SELECT verdicts[job], record_seqs[i], record_bodies[i]
    FROM unnest(record_jobs) WITH ORDINALITY AS r (job, i) WHERE verdicts[job] > 0;

    IF listing_jobs <> '{}' THEN
        INSERT INTO listings
        SELECT verdicts[job], listing_times[i], tenants[job], ids[job], listing_people[i],
            listing_cwds[i], listing_titles[i], listing_bodies[i]
        FROM unnest(listing_jobs) WITH ORDINALITY AS l (job, i) WHERE verdicts[job] > 0
        ON CONFLICT (slot) DO UPDATE SET (updated_ms, person, cwd, title, body) =
            (excluded.updated_ms, excluded.person, excluded.cwd, excluded.title, excluded.body);
    END IF;

    IF use_jobs <> '{}' THEN
        FOR n IN SELECT DISTINCT used FROM unnest(use_jobs, use_texts) AS u (job, used)
            WHERE verdicts[job] > 0 ORDER BY 1
        LOOP
            text_ids[n] := keep_text(text_tenants[n], text_hashes[n], text_bodies[n]);
        END LOOP;
        INSERT INTO uses
        SELECT verdicts[job], text_ids[used] FROM unnest(use_jobs, use_texts) AS u (job, used)
        WHERE verdicts[job] > 0 ON CONFLICT DO NOTHING;
    END IF;

    IF charge_jobs <> '{}' THEN
        INSERT INTO usage AS u
        SELECT 1, charge_inputs[i], charge_cached[i], charge_outputs[i], charge_days[i],
            tenants[job], ids[job], charge_people[i], charge_models[i],
            charge_cache_writes[i], charge_reasoning[i], charge_estimated[i], charge_costs[i]
        FROM unnest(charge_jobs) WITH ORDINALITY AS c (job, i) WHERE verdicts[job] > 0
        ON CONFLICT (tenant, session, day, sha256(model), coalesce(sha256(person), ''))
        DO UPDATE SET requests = u.requests + 1, input = u.input + excluded.input,
            cached = u.cached + excluded.cached, output = u.output + excluded.output,
            cache_write = u.cache_write + excluded.cache_write,
            reasoning = u.reasoning + excluded.reasoning,
            estimated = greatest(u.estimated, excluded.estimated),
            cost = coalesce(u.cost + excluded.cost, u.cost, excluded.cost);
        INSERT INTO spending AS s
        SELECT tenants[job], charge_days[i], me & 15, sum(charge_inputs[i] + charge_outputs[i]),
            coalesce(sum(charge_costs[i]), 0)
        FROM unnest(charge_jobs) WITH ORDINALITY AS c (job, i) WHERE verdicts[job] > 0
        GROUP BY 1, 2 ORDER BY 1, 2
        ON CONFLICT (tenant, day, share)
        DO UPDATE SET tokens = s.tokens + excluded.tokens, cost = s.cost + excluded.cost;
    END IF;

    IF pending_jobs <> '{}' THEN
        DELETE FROM due_times WHERE slot = ANY (ARRAY(
            SELECT verdicts[job] FROM unnest(pending_jobs, pending_times) AS p (job, due_ms)
            WHERE verdicts[job] > 0 AND p.due_ms IS NULL));
        INSERT INTO due_times
        SELECT verdicts[job], p.due_ms, tenants[job]
        FROM unnest(pending_jobs, pending_times) AS p (job, due_ms)
        WHERE verdicts[job] > 0 AND p.due_ms IS NOT NULL
        ON CONFLICT (slot) DO UPDATE SET due_ms = excluded.due_ms;
        FOR i IN 1 .. cardinality(closed_jobs) LOOP
            n := closed_jobs[i];
            CONTINUE WHEN verdicts[n] <= 0;
            DELETE FROM inbox WHERE tenant = tenants[n] AND session = ids[n] AND key = closed_keys[i];
        END LOOP;
        FOR i IN 1 .. cardinality(opened_jobs) LOOP
            n := opened_jobs[i];
            CONTINUE WHEN verdicts[n] <= 0;
            INSERT INTO inbox VALUES (
                verdicts[n], tenants[n], ids[n], opened_keys[i], opened_people[i], NULL, opened_bodies[i])
            ON CONFLICT (tenant, session, key) DO UPDATE
            SET (person, message, body) = (excluded.person, NULL, excluded.body);
        END LOOP;
    END IF;

    UPDATE groups SET (number, verdicts, epochs) =
        (group_number, commit_group.verdicts, commit_group.epochs)
    WHERE node = me;
END $$;

-- Stores a text and returns its id. The caller holds the tenant's lock, so the text cannot be
-- deleted meanwhile. A damaged copy is repaired, or it would break every session that uses it.
CREATE OR REPLACE FUNCTION keep_text(its_tenant text, its_hash bytea, its_body bytea)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    kept bigint;
    is_whole boolean;
BEGIN
    LOOP
        SELECT id, body = its_body INTO kept, is_whole
        FROM texts WHERE tenant = its_tenant AND hash = its_hash;
        IF FOUND THEN
            IF NOT is_whole THEN
                UPDATE texts SET body = its_body WHERE id = kept;
            END IF;
            RETURN kept;
        END IF;
        INSERT INTO texts (tenant, hash, body) VALUES (its_tenant, its_hash, its_body)
        ON CONFLICT DO NOTHING;
    END LOOP;
END $$;

-- Stores the next generation of a catalog, if the current one is as expected. Returns whether it did.
CREATE OR REPLACE FUNCTION put_catalog(
    its_tenant text, old_generation bigint, old_hash bigint, new_hash bigint, its_body bytea,
    hashes bytea[], bodies bytea[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    stored record;
BEGIN
    PERFORM pg_advisory_xact_lock(lock_of(its_tenant));
    SELECT generation, hash INTO stored FROM catalogs WHERE tenant = its_tenant;
    IF (coalesce(stored.generation, 0), coalesce(stored.hash, 0)) <> (old_generation, old_hash) THEN
        RETURN false;
    END IF;
    INSERT INTO catalogs VALUES (its_tenant, old_generation + 1, its_body, new_hash)
    ON CONFLICT (tenant) DO UPDATE SET (generation, body, hash) = (old_generation + 1, its_body, new_hash);
    INSERT INTO uses
    SELECT 0, keep_text(its_tenant, hash, body) FROM unnest(hashes, bodies) AS t (hash, body)
    ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

-- Deletes sessions, and the texts that nothing else uses. The caller holds the tenant's lock
-- exclusively.
CREATE OR REPLACE FUNCTION forget(its_tenant text, slots bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    used bigint[];
BEGIN
    WITH gone AS (DELETE FROM uses WHERE slot = ANY (slots) RETURNING text)
    SELECT array_agg(DISTINCT text) INTO used FROM gone;
    DELETE FROM texts WHERE id = ANY (used)
        AND (SELECT slot FROM uses WHERE text = texts.id LIMIT 1) IS NULL;
    DELETE FROM records WHERE slot = ANY (slots);
    DELETE FROM listings WHERE slot = ANY (slots);
    DELETE FROM due_times WHERE slot = ANY (slots);
    DELETE FROM inbox WHERE tenant = its_tenant
        AND session = ANY (ARRAY(SELECT id FROM sessions WHERE slot = ANY (slots)));
    DELETE FROM sessions WHERE slot = ANY (slots);
    UPDATE session_counts SET sessions = sessions - cardinality(slots) WHERE tenant = its_tenant;
END $$;

-- Returns null if there is no such session, and false if another node owns it.
CREATE OR REPLACE FUNCTION delete_session(me bigint, its_tenant text, its_id text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    session sessions;
BEGIN
    PERFORM pg_advisory_xact_lock(lock_of(its_tenant));
    SELECT * INTO session FROM sessions WHERE tenant = its_tenant AND id = its_id;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF EXISTS (SELECT FROM nodes WHERE id = session.owner AND id <> me) THEN
        RETURN false;
    END IF;
    PERFORM forget(its_tenant, ARRAY[session.slot]);
    RETURN true;
END $$;

-- Removes a part of what a tenant has, so that no other tenant waits long for the lock. Returns
-- whether that was the last part.
CREATE OR REPLACE FUNCTION purge_some(its_tenant text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    slots bigint[];
    revoked_now bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(lock_of(its_tenant));
    DELETE FROM tokens WHERE tenant = its_tenant;
    IF FOUND THEN
        GET DIAGNOSTICS revoked_now = ROW_COUNT;
        UPDATE token_counts SET revoked = revoked + revoked_now;
    END IF;
    slots := ARRAY(SELECT slot FROM sessions WHERE tenant = its_tenant LIMIT 256);
    IF slots <> '{}' THEN
        PERFORM forget(its_tenant, slots);
        RETURN false;
    END IF;
    DELETE FROM usage
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM usage WHERE tenant = its_tenant LIMIT 16384));
    IF FOUND THEN
        RETURN false;
    END IF;
    WITH gone AS (DELETE FROM texts WHERE tenant = its_tenant RETURNING id)
    DELETE FROM uses WHERE slot = 0 AND text IN (SELECT id FROM gone);
    DELETE FROM session_counts WHERE tenant = its_tenant;
    -- This next generation tells every node that the plugins are gone.
    INSERT INTO catalogs AS c VALUES (its_tenant, 1, 'purged')
    ON CONFLICT (tenant) DO UPDATE SET generation = c.generation + 1, body = excluded.body, hash = 0;
    DELETE FROM spending WHERE tenant = its_tenant;
    DELETE FROM documents WHERE tenant = its_tenant;
    RETURN true;
END $$;

-- Deletes those of the sessions that are still as they were found and have no due time, and returns
-- their ids.
CREATE OR REPLACE FUNCTION expire(
    format integer, its_tenant text, slots bigint[], epochs bigint[], lasts bigint[]
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    unchanged bigint[];
    ids text[];
BEGIN
    PERFORM check_format(format);
    PERFORM pg_advisory_xact_lock(lock_of(its_tenant));
    SELECT array_agg(slot), array_agg(id) INTO unchanged, ids
    FROM unnest(slots, epochs, lasts) AS aged (slot, epoch, last)
        JOIN sessions USING (slot, epoch, last)
    WHERE tenant = its_tenant AND (SELECT due_ms FROM due_times WHERE slot = aged.slot) IS NULL;
    IF unchanged IS NOT NULL THEN
        PERFORM forget(its_tenant, unchanged);
    END IF;
    RETURN coalesce(ids, '{}');
END $$;

-- Deletes some of a user's sessions and of `forks`, and returns their ids. Once there are none, it
-- takes the user's name off the usage.
CREATE OR REPLACE FUNCTION erase_user(format integer, its_tenant text, its_person bytea, forks text[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    slots bigint[];
    ids text[];
BEGIN
    PERFORM check_format(format);
    PERFORM pg_advisory_xact_lock(lock_of(its_tenant));
    SELECT array_agg(slot), array_agg(id) INTO slots, ids FROM (
        SELECT slot, id FROM listings
        WHERE tenant = its_tenant AND person IS NOT NULL AND sha256(person) = sha256(its_person)
        UNION ALL SELECT slot, id FROM sessions WHERE tenant = its_tenant AND id = ANY (forks)
        LIMIT 256) AS page;
    IF slots IS NOT NULL THEN
        PERFORM forget(its_tenant, slots);
        RETURN ids;
    END IF;
    WITH named AS (
        DELETE FROM usage
        WHERE tenant = its_tenant AND person IS NOT NULL AND sha256(person) = sha256(its_person)
        RETURNING *)
    INSERT INTO usage AS u
    SELECT requests, input, cached, output, day, tenant, session, NULL, model,
        cache_write, reasoning, estimated, cost
    FROM named
    ON CONFLICT (tenant, session, day, sha256(model), coalesce(sha256(person), ''))
    DO UPDATE SET requests = u.requests + excluded.requests, input = u.input + excluded.input,
        cached = u.cached + excluded.cached, output = u.output + excluded.output,
        cache_write = u.cache_write + excluded.cache_write,
        reasoning = u.reasoning + excluded.reasoning,
        estimated = greatest(u.estimated, excluded.estimated),
        cost = coalesce(u.cost + excluded.cost, u.cost, excluded.cost);
    RETURN '{}';
END $$;

-- Frees some of the texts and files that only earlier catalogs needed. Returns whether it did.
CREATE OR REPLACE FUNCTION tidy_some(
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

-- Adds a request to a session's inbox. The lock keeps the session from being deleted meanwhile.
CREATE OR REPLACE FUNCTION post_request(its_tenant text, its_id text, its_key bytea, its_message bytea)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(lock_of(its_tenant));
    INSERT INTO inbox (slot, tenant, session, key, message)
    SELECT slot, tenant, id, its_key, its_message FROM sessions WHERE tenant = its_tenant AND id = its_id
    ON CONFLICT DO NOTHING;
END $$;

-- The lock prevents a deadlock with a deletion or an interruption, which remove the same rows.
CREATE OR REPLACE FUNCTION clear_inbox(its_tenant text, its_id text, keys bytea[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(lock_of(its_tenant));
    DELETE FROM inbox WHERE tenant = its_tenant AND session = its_id AND key = ANY (keys);
END $$;

-- A page of the sessions that a node should attend to.
CREATE OR REPLACE FUNCTION due_sessions(
    me bigint, now_ms bigint, includes_unowned boolean, includes_own_due boolean,
    skipped_tenants text[], after_slot bigint, page bigint
) RETURNS TABLE (its_slot bigint, its_tenant text, its_id text) LANGUAGE plpgsql STABLE
-- A plan that was made while the tables were small must stay good when they are large. Each `OFFSET`
-- leaves the planner only the intended index, and without sorts it stops at the end of the page.
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off
AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (polled.slot) polled.slot, s.tenant, s.id
    FROM (
        (SELECT slot, true AS has_message FROM inbox
         WHERE message IS NOT NULL AND slot > after_slot AND tenant <> ALL (skipped_tenants) ORDER BY slot)
        UNION ALL
        (SELECT slot, false
         FROM (SELECT slot, tenant FROM due_times WHERE includes_unowned AND due_ms <= now_ms OFFSET 0) AS due
         WHERE slot > after_slot AND tenant <> ALL (skipped_tenants) ORDER BY slot)
    ) AS polled,
        LATERAL (SELECT tenant, id, owner FROM sessions WHERE slot = polled.slot OFFSET 0) AS s
    WHERE CASE WHEN s.owner IN (SELECT id FROM nodes) THEN s.owner = me AND (has_message OR includes_own_due)
        ELSE includes_unowned END
    ORDER BY polled.slot LIMIT page;
END $$;

-- Gives the request `interrupt` to each session that may have an unfinished turn, and removes its inputs.
CREATE OR REPLACE FUNCTION interrupt_turns() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    slots bigint[];
BEGIN
    PERFORM lock_all_tenants();
    slots := ARRAY(
        SELECT slot FROM due_times UNION SELECT slot FROM sessions WHERE owner IN (SELECT id FROM nodes));
    DELETE FROM inbox WHERE body IS NOT NULL AND slot IN (SELECT unnest(slots));
    INSERT INTO inbox (slot, tenant, session, key, message)
    SELECT slot, tenant, id, 'interrupt', '' FROM unnest(slots) AS slot JOIN sessions USING (slot)
    ON CONFLICT DO NOTHING;
END $$;

-- The keys are all that `lock_of` can give, in the order in which `commit_group` takes them.
CREATE OR REPLACE FUNCTION lock_all_tenants() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock((lock_of('') & ~63::bigint) | n) FROM generate_series(0, 63) AS n;
END $$;

-- What a dump does not carry over: the server's identity and the id of a table. Replication keeps both.
CREATE OR REPLACE FUNCTION current_origin() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT system_identifier FROM pg_control_system()) || '/' || 'sessions'::regclass::oid;
END $$;

-- Whether a group that was acknowledged to a node `age_ms` ago is missing. A node that has left no
-- trace was never registered here, unless so much time has passed that `renew` may have removed that.
CREATE OR REPLACE FUNCTION has_lost_group(its_node bigint, its_number bigint, age_ms bigint)
RETURNS boolean LANGUAGE sql STABLE
RETURN coalesce(
    greatest(
        (SELECT number FROM groups WHERE node = its_node),
        (SELECT number FROM removed_nodes WHERE node = its_node)
    ) < its_number,
    age_ms < 12 * 3600 * 1000);

-- Interrupts the turns of all tenants if the database has lost a group, and returns whether it did.
-- It notes the group's number in the same commit, so that one loss interrupts them once.
CREATE OR REPLACE FUNCTION check_history(format integer, its_node bigint, its_number bigint, age_ms bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_lost_group(its_node, its_number, age_ms) THEN
        RETURN false;
    END IF;
    PERFORM check_format(format);
    -- The locks are taken in the order of `commit_group`.
    PERFORM FROM groups WHERE node = its_node FOR UPDATE;
    PERFORM lock_all_tenants();
    IF NOT has_lost_group(its_node, its_number, age_ms) THEN
        RETURN false;
    END IF;
    PERFORM interrupt_turns();
    UPDATE groups SET (number, verdicts, epochs) = (its_number, NULL, NULL) WHERE node = its_node;
    IF NOT FOUND THEN
        INSERT INTO removed_nodes VALUES (its_node, its_number, clock_timestamp())
        ON CONFLICT (node) DO UPDATE SET number = its_number;
    END IF;
    RETURN true;
END $$;
