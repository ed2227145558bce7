-- One row. See `Head`.
CREATE TABLE head (
    id TEXT NOT NULL,
    last_event INTEGER NOT NULL DEFAULT 0,
    last_incident INTEGER NOT NULL DEFAULT 0,
    event_floor INTEGER NOT NULL DEFAULT 0,
    incident_floor INTEGER NOT NULL DEFAULT 0,
    term INTEGER NOT NULL DEFAULT 0,
    diagnosed INTEGER NOT NULL DEFAULT 0,
    -- The leader raises it to show that it lives; 0 when nobody leads.
    pulse INTEGER NOT NULL DEFAULT 0
);

-- Every index slows ingest, so there are two. `spans` stands in for one on time, and `signature`
-- for those on names. `namespace` is a hash.
CREATE TABLE events (
    seq INTEGER PRIMARY KEY,
    namespace INTEGER NOT NULL,
    signature INTEGER NOT NULL,
    id TEXT NOT NULL UNIQUE,
    body BLOB NOT NULL
);
CREATE INDEX events_by_namespace ON events (namespace, seq, signature);

-- Sums up the events whose `seq / 1024` is `span`.
CREATE TABLE spans (
    span INTEGER PRIMARY KEY,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    first_stored INTEGER NOT NULL,
    last_stored INTEGER NOT NULL,
    kinds INTEGER NOT NULL,
    events INTEGER NOT NULL,
    bytes INTEGER NOT NULL
);

CREATE TABLE gaps (
    seq INTEGER PRIMARY KEY,
    node TEXT NOT NULL,
    lost INTEGER NOT NULL
);

-- The highest number stored from each run of each agent.
CREATE TABLE marks (
    node TEXT NOT NULL,
    run INTEGER NOT NULL,
    high_water INTEGER NOT NULL,
    touched INTEGER NOT NULL,
    PRIMARY KEY (node, run)
) WITHOUT ROWID;

-- The latest event about each object that still exists. Retention spares it.
CREATE TABLE states (
    name TEXT PRIMARY KEY,
    event_id TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX states_by_event ON states (event_id);

-- The latest revision of each incident. An open one ends at the largest integer.
-- `signature` stands in for indexes on its names, and `members` for one on its pods, nodes and hooks.
CREATE TABLE incidents (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    opened INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    merged INTEGER NOT NULL,
    signature INTEGER NOT NULL,
    members INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX incidents_by_end ON incidents (ended, opened, merged, signature, members);

-- The events that incidents rest on. Retention spares them.
CREATE TABLE evidence (
    incident_id TEXT NOT NULL,
    event_id TEXT NOT NULL,
    PRIMARY KEY (incident_id, event_id)
) WITHOUT ROWID;
CREATE INDEX evidence_by_event ON evidence (event_id);

-- What an aggregator leaves for its successor and its peers.
CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    written INTEGER NOT NULL,
    body BLOB NOT NULL
);
