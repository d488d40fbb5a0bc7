-- Every new column is null in the rows of format 1, unless it is filled in below.

ALTER TABLE launches ADD COLUMN folder TEXT;
ALTER TABLE launches ADD COLUMN failed INTEGER;
ALTER TABLE launches ADD COLUMN heard_ms INTEGER;
-- The span of its start and its quarters, by which a range finds it.
ALTER TABLE launches ADD COLUMN first_ms INTEGER;
ALTER TABLE launches ADD COLUMN last_ms INTEGER;
-- A count and not a time, since a clock can be wrong.
ALTER TABLE launches ADD COLUMN ended_order INTEGER;
-- The journal that it is running in.
ALTER TABLE launches ADD COLUMN journal TEXT;

UPDATE launches SET
    first_ms = min(started_ms, coalesce((SELECT min(quarter_ms) FROM usage WHERE launch = id), started_ms)),
    last_ms = max(started_ms, coalesce((SELECT max(quarter_ms) FROM usage WHERE launch = id), started_ms)),
    ended_order = iif(kind = 'import', NULL, id);

-- Format 1 worked these two notes out at each reading.
UPDATE launches SET
    coverage = 'partial',
    notes = json_insert(notes, '$[#]', json_object('code', 'launcher_killed')),
    receiver_pid = NULL
WHERE receiver_pid IS NOT NULL;

UPDATE launches SET
    coverage = 'partial',
    notes = json_insert(notes, '$[#]', json_object('code', 'forgotten', 'requests', missing))
FROM (
    SELECT id AS holed, counted - (SELECT coalesce(sum(requests), 0) FROM usage WHERE launch = id) AS missing
    FROM launches
)
WHERE id = holed AND missing > 0;

DROP INDEX launches_by_kind_and_time;
CREATE INDEX launches_by_last ON launches (last_ms);
CREATE INDEX launches_by_ending ON launches (ended_order) WHERE ended_order IS NOT NULL;
CREATE INDEX launches_by_journal ON launches (journal) WHERE journal IS NOT NULL;

ALTER TABLE requests ADD COLUMN cache_creation_1h_tokens INTEGER;
ALTER TABLE requests ADD COLUMN duration_ms INTEGER;
ALTER TABLE requests ADD COLUMN turn INTEGER;
ALTER TABLE requests ADD COLUMN effort TEXT;
ALTER TABLE requests ADD COLUMN speed TEXT;
ALTER TABLE requests ADD COLUMN cache_miss_cause TEXT;
CREATE INDEX requests_by_session ON requests (session);

CREATE TABLE compactions (
    session TEXT NOT NULL,
    agent   TEXT NOT NULL,
    time_ms INTEGER NOT NULL,
    PRIMARY KEY (session, agent, time_ms)
) STRICT, WITHOUT ROWID;

-- How much of each journal has been taken in.
CREATE TABLE journals (
    name  TEXT PRIMARY KEY,
    bytes INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The sessions whose sums, in `usage` and the two tables below, are due to be worked out again.
CREATE TABLE stale (
    session TEXT NOT NULL,
    launch  INTEGER NOT NULL,
    PRIMARY KEY (session, launch)
) STRICT, WITHOUT ROWID;

-- The launches that are due to be checked for holes, once those sums are done.
CREATE TABLE unsettled (launch INTEGER PRIMARY KEY) STRICT;

-- Has a row from when `forget` deletes something until it has wiped the traces.
CREATE TABLE unscrubbed (is_due INTEGER PRIMARY KEY) STRICT;

ALTER TABLE usage ADD COLUMN rebuild_picousd INTEGER;
ALTER TABLE usage ADD COLUMN unknown_rebuilds INTEGER;

CREATE TABLE rebuilds (
    launch       INTEGER NOT NULL,
    quarter_ms   INTEGER NOT NULL,
    session      TEXT NOT NULL,
    thread       TEXT NOT NULL,
    cause        TEXT NOT NULL,
    count        INTEGER NOT NULL,
    tokens       INTEGER NOT NULL,
    cost_picousd INTEGER NOT NULL,
    unpriced     INTEGER NOT NULL,
    PRIMARY KEY (launch, quarter_ms, session, thread, cause)
) STRICT, WITHOUT ROWID;

CREATE TABLE hour_cache (
    launch             INTEGER NOT NULL,
    quarter_ms         INTEGER NOT NULL,
    session            TEXT NOT NULL,
    thread             TEXT NOT NULL,
    would_save_picousd INTEGER NOT NULL,
    has_saved_picousd  INTEGER NOT NULL,
    priced             INTEGER NOT NULL,
    unpriced           INTEGER NOT NULL,
    PRIMARY KEY (launch, quarter_ms, session, thread)
) STRICT, WITHOUT ROWID;

-- In picodollars a token.
CREATE TABLE rates (
    model      TEXT NOT NULL,
    input      INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    PRIMARY KEY (model, input, cache_read)
) STRICT, WITHOUT ROWID;
