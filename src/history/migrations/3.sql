-- The parts of the bill. They are null until the sums of their session are worked out again.
ALTER TABLE usage ADD COLUMN conversation_picousd INTEGER;
ALTER TABLE usage ADD COLUMN prefix_picousd INTEGER;
ALTER TABLE usage ADD COLUMN new_input_picousd INTEGER;
ALTER TABLE usage ADD COLUMN output_picousd INTEGER;

DROP TABLE hour_cache;

-- What the requests would have cost less, had one thing been different.
CREATE TABLE savings (
    launch         INTEGER NOT NULL,
    quarter_ms     INTEGER NOT NULL,
    session        TEXT NOT NULL,
    difference     TEXT NOT NULL,
    saving_picousd INTEGER NOT NULL,
    PRIMARY KEY (launch, quarter_ms, session, difference)
) STRICT, WITHOUT ROWID;

-- The rules for rebuilds have changed too, so every sum is due.
INSERT OR IGNORE INTO stale SELECT DISTINCT session, iif(session = '', launch, 0) FROM usage;
