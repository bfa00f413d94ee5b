-- Lets a store of format 1 be copied like one of format 2, without a change to its file.

CREATE TEMP VIEW usage AS
    SELECT *, 0 AS cache_write, 0 AS reasoning, 0 AS estimated, NULL AS cost FROM main.usage;
CREATE TEMP VIEW spending AS SELECT *, 0 AS cost FROM main.spending;
CREATE TEMP TABLE due_times (slot, tenant, due_ms);
CREATE TEMP TABLE inbox (slot, tenant, session, key, user, message, body);
