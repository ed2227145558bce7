-- The rows of the `old_` tables are moved by `upgrade`, which then drops them.
ALTER TABLE head ADD COLUMN last_event_id TEXT NOT NULL DEFAULT '';
ALTER TABLE head ADD COLUMN summed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN expired_until INTEGER NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN expired_floor INTEGER NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN thinnings INTEGER NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN merged_until INTEGER NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN pod_sweeps INTEGER NOT NULL DEFAULT 0;
-- 1 until `upgrade` is done.
ALTER TABLE head ADD COLUMN upgrading INTEGER NOT NULL DEFAULT 1;
UPDATE head SET expired_floor = event_floor,
    last_event_id = coalesce((SELECT events.id FROM events WHERE seq = last_event), '');

DROP INDEX events_by_namespace;
DROP INDEX incidents_by_end;
DROP TABLE evidence;
ALTER TABLE events RENAME TO old_events;
ALTER TABLE spans RENAME TO old_spans;
ALTER TABLE incidents RENAME TO old_incidents;
ALTER TABLE states RENAME TO old_states;

-- A run of events, named by the number of its first. See `Span`.
CREATE TABLE spans (
    span INTEGER PRIMARY KEY,
    last_seq INTEGER NOT NULL,
    first_stored INTEGER NOT NULL,
    last_stored INTEGER NOT NULL,
    stage INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    kinds INTEGER NOT NULL,
    events INTEGER NOT NULL,
    blocks INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    routine_bytes INTEGER NOT NULL,
    pod_bytes INTEGER NOT NULL
);

-- Some of one namespace's events in one span, compressed. `namespace` is a hash, here and below.
CREATE TABLE blocks (
    span INTEGER NOT NULL,
    namespace INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    first_seq INTEGER NOT NULL,
    kinds INTEGER NOT NULL,
    keys BLOB NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (span, namespace, last_seq)
);

-- What events say of their pod and container, once for all that say the same.
CREATE TABLE pods (
    digest INTEGER NOT NULL UNIQUE,
    body BLOB NOT NULL
);

-- The span of the events whose IDs have this stem and these numbers.
CREATE TABLE ids (
    stem INTEGER NOT NULL,
    last_number INTEGER NOT NULL,
    first_number INTEGER NOT NULL,
    span INTEGER NOT NULL,
    PRIMARY KEY (stem, last_number)
) WITHOUT ROWID;

-- The latest event about each object that still exists. Retention spares it.
CREATE TABLE states (
    name TEXT PRIMARY KEY,
    seq INTEGER NOT NULL,
    namespace INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX states_by_seq ON states (seq);
INSERT INTO states SELECT name, seq, namespace FROM old_states JOIN old_events ON id = event_id;
DROP TABLE old_states;

-- The latest revision of each incident, compressed. An open one ends at the largest integer.
-- `signature` stands in for indexes on its names, and `members` for one on its pods, nodes and hooks.
-- `brief` is what the views read of it.
CREATE TABLE incidents (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    opened INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    merged INTEGER NOT NULL,
    signature INTEGER NOT NULL,
    members INTEGER NOT NULL,
    namespace INTEGER NOT NULL,
    brief BLOB NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX incidents_by_end ON incidents (ended, opened, merged, signature, members);

-- The spans that hold, or once held, events that an incident rests on. Retention spares those events.
CREATE TABLE evidence (
    incident_id TEXT NOT NULL,
    span INTEGER NOT NULL,
    PRIMARY KEY (incident_id, span)
) WITHOUT ROWID;
CREATE INDEX evidence_by_span ON evidence (span);

-- What `probes` and `webhooks` count, for an hour or a day from `start`, compressed.
CREATE TABLE sums (
    seconds INTEGER NOT NULL,
    start INTEGER NOT NULL,
    namespace INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (seconds, start, namespace)
);

-- What `top` counts: the restarts and ended spells among the events up to `seq`, compressed.
CREATE TABLE troubles (
    latest INTEGER NOT NULL,
    namespace INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (latest, namespace, seq)
);

-- Where each pod's states had got to at `head.summed`.
CREATE TABLE tracks (
    uid TEXT PRIMARY KEY,
    namespace INTEGER NOT NULL,
    is_unready INTEGER NOT NULL,
    body BLOB NOT NULL
) WITHOUT ROWID;
CREATE INDEX unready_tracks ON tracks (namespace) WHERE is_unready = 1;

-- For lack of space, a namespace has lost some of its history up to this time.
CREATE TABLE cuts (
    namespace INTEGER PRIMARY KEY,
    latest INTEGER NOT NULL
);
