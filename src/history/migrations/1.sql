-- Released migrations never change: a change of schema is a new file. See docs/history.md.

CREATE TABLE launches (
    id           INTEGER PRIMARY KEY,
    name         TEXT NOT NULL UNIQUE,
    kind         TEXT NOT NULL,
    started_ms   INTEGER NOT NULL,
    project      TEXT,
    version      TEXT,
    mitigations  TEXT NOT NULL,
    coverage     TEXT NOT NULL DEFAULT 'partial',
    notes        TEXT NOT NULL DEFAULT '[]',
    verdicts     TEXT NOT NULL DEFAULT '[]',
    model_pin    TEXT,
    counted      INTEGER NOT NULL DEFAULT 0,
    receiver_pid INTEGER
) STRICT;

CREATE INDEX launches_by_kind_and_time ON launches (kind, started_ms);

-- Keyed in the order of arrival, so that writing is appending.
CREATE TABLE requests (
    time_ms               INTEGER NOT NULL,
    sequence              INTEGER NOT NULL,
    fingerprint           INTEGER NOT NULL,
    launch                INTEGER NOT NULL,
    session               TEXT NOT NULL,
    agent                 TEXT NOT NULL,
    source                TEXT NOT NULL,
    model                 TEXT NOT NULL,
    input_tokens          INTEGER NOT NULL,
    output_tokens         INTEGER NOT NULL,
    cache_read_tokens     INTEGER NOT NULL,
    cache_creation_tokens INTEGER NOT NULL,
    cost_picousd          INTEGER NOT NULL,
    PRIMARY KEY (time_ms, sequence, fingerprint, launch)
) STRICT, WITHOUT ROWID;

-- The sums of `requests` per quarter of an hour, on which every time zone's midnight falls.
CREATE TABLE usage (
    launch                INTEGER NOT NULL,
    quarter_ms            INTEGER NOT NULL,
    session               TEXT NOT NULL,
    agent                 TEXT NOT NULL,
    source                TEXT NOT NULL,
    model                 TEXT NOT NULL,
    requests              INTEGER NOT NULL,
    large_requests        INTEGER NOT NULL,
    input_tokens          INTEGER NOT NULL,
    output_tokens         INTEGER NOT NULL,
    cache_read_tokens     INTEGER NOT NULL,
    cache_creation_tokens INTEGER NOT NULL,
    cost_picousd          INTEGER NOT NULL,
    PRIMARY KEY (launch, quarter_ms, session, agent, source, model)
) STRICT, WITHOUT ROWID;
