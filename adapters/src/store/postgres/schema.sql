-- Whatever a user or a model may have written is `bytea`: `text` cannot hold NUL, and sorts by the
-- database's locale. An index entry has a size limit, so long values are indexed by their digest.

CREATE TABLE onbook (version integer NOT NULL, secret text NOT NULL, origin text);

-- A node is alive for as long as it has a row here. Only `renew` removes another node's.
CREATE TABLE nodes (
    id bigint PRIMARY KEY,
    expires timestamptz NOT NULL,
    -- From when it may remove other nodes.
    steady timestamptz NOT NULL,
    address bytea,
    -- A hash of the instructions, profiles and tools of its process.
    config bytea
);

-- Each node's last group commit and its results, so that sending a group again is harmless.
CREATE TABLE groups (
    node bigint PRIMARY KEY,
    number bigint NOT NULL,
    verdicts bigint[],
    epochs bigint[]
);

-- A barrier's request to each other node: to converge, and to answer by `due`.
CREATE SEQUENCE rounds;
CREATE TABLE asks (
    round bigint NOT NULL,
    node bigint NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    due timestamptz NOT NULL,
    -- Whether the node had sessions of the tenant.
    awaited boolean NOT NULL,
    answer bytea,
    -- A catalog to plan for. Without one, the node converges.
    proposal bytea,
    PRIMARY KEY (round, node)
);
CREATE INDEX asks_by_node ON asks (node) WHERE answer IS NULL;

-- Every append rewrites its session's row. The spare room lets it do so without touching an index.
CREATE TABLE sessions (
    slot bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    epoch bigint NOT NULL,
    last bigint NOT NULL,
    snapshot bigint,
    owner bigint,
    -- The transaction that last woke it, by which nodes learn that it may have moved.
    claimed xid8,
    tenant text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    UNIQUE (tenant, id)
) WITH (fillfactor = 50);
CREATE INDEX sessions_by_claim ON sessions (claimed) WHERE claimed IS NOT NULL;
CREATE INDEX sessions_by_owner ON sessions (owner, tenant) WHERE owner IS NOT NULL;

CREATE TABLE records (
    slot bigint NOT NULL,
    seq bigint NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (slot, seq)
);

CREATE TABLE listings (
    slot bigint PRIMARY KEY,
    updated_ms bigint NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    person bytea,
    cwd bytea NOT NULL,
    title bytea NOT NULL,
    body bytea NOT NULL
);
CREATE INDEX listings_by_time ON listings (tenant, updated_ms, id);
CREATE INDEX listings_by_person ON listings (tenant, sha256(person), updated_ms, id)
    WHERE person IS NOT NULL;
CREATE INDEX listings_by_cwd ON listings (tenant, sha256(cwd), updated_ms, id);

CREATE TABLE texts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text COLLATE "C" NOT NULL,
    hash bytea NOT NULL,
    body bytea NOT NULL,
    UNIQUE (tenant, hash)
);

-- Which sessions refer to which texts. Slot 0 stands for the catalogs, whose references are
-- released only in `tidy_some`.
CREATE TABLE uses (slot bigint NOT NULL, text bigint NOT NULL, PRIMARY KEY (slot, text));
CREATE INDEX uses_by_text ON uses (text);

CREATE TABLE catalogs (
    tenant text COLLATE "C" PRIMARY KEY,
    generation bigint NOT NULL,
    body bytea NOT NULL,
    hash bigint NOT NULL DEFAULT 0
);

-- Kept so that a quota need not count rows.
CREATE TABLE session_counts (tenant text COLLATE "C" PRIMARY KEY, sessions bigint NOT NULL);

-- Days are counted from 1970-01-01.
CREATE TABLE usage (
    requests bigint NOT NULL,
    input bigint NOT NULL,
    cached bigint NOT NULL,
    output bigint NOT NULL,
    day integer NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    session text COLLATE "C" NOT NULL,
    person bytea,
    model bytea NOT NULL,
    cache_write bigint NOT NULL DEFAULT 0,
    reasoning bigint NOT NULL DEFAULT 0,
    -- 1 if any of the requests was estimated.
    estimated integer NOT NULL DEFAULT 0,
    -- In billionths. Null if none of the requests had a price.
    cost bigint
);
CREATE UNIQUE INDEX usage_by_session
    ON usage (tenant, session, day, sha256(model), coalesce(sha256(person), ''));
CREATE INDEX usage_by_person ON usage (tenant, sha256(person), day) WHERE person IS NOT NULL;
CREATE INDEX usage_by_day ON usage (tenant, day);

-- The input, output and cost in `usage`, for quotas. Nodes add to different shares of a day, so that
-- they seldom wait for each other's commits.
CREATE TABLE spending (
    tenant text COLLATE "C" NOT NULL,
    day integer NOT NULL,
    share integer NOT NULL,
    tokens bigint NOT NULL,
    cost bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, day, share)
);

CREATE TABLE tokens (
    hash bytea PRIMARY KEY,
    tenant text COLLATE "C" NOT NULL,
    id bytea NOT NULL,
    body bytea NOT NULL,
    UNIQUE (tenant, id)
);

CREATE TABLE token_counts (added bigint NOT NULL, revoked bigint NOT NULL);
INSERT INTO token_counts VALUES (0, 0);

-- `shelf` is the name of the document's collection.
CREATE TABLE documents (
    tenant text COLLATE "C" NOT NULL,
    shelf text COLLATE "C" NOT NULL,
    key bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (tenant, shelf, key)
);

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
