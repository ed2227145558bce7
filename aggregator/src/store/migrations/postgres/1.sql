-- The SQLite file of the same name says what each table is for. Text sorts by its bytes, as it does there.
CREATE TABLE version (number BIGINT NOT NULL);
INSERT INTO version VALUES (0);

CREATE TABLE head (
    id TEXT COLLATE "C" NOT NULL,
    last_event BIGINT NOT NULL DEFAULT 0,
    last_incident BIGINT NOT NULL DEFAULT 0,
    event_floor BIGINT NOT NULL DEFAULT 0,
    incident_floor BIGINT NOT NULL DEFAULT 0,
    term BIGINT NOT NULL DEFAULT 0,
    diagnosed BIGINT NOT NULL DEFAULT 0,
    pulse BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE events (
    seq BIGINT PRIMARY KEY,
    namespace BIGINT NOT NULL,
    signature BIGINT NOT NULL,
    id TEXT COLLATE "C" NOT NULL UNIQUE,
    body BYTEA NOT NULL
);
CREATE INDEX events_by_namespace ON events (namespace, seq, signature);

CREATE TABLE spans (
    span BIGINT PRIMARY KEY,
    earliest BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    first_stored BIGINT NOT NULL,
    last_stored BIGINT NOT NULL,
    kinds BIGINT NOT NULL,
    events BIGINT NOT NULL,
    bytes BIGINT NOT NULL
);

CREATE TABLE gaps (
    seq BIGINT PRIMARY KEY,
    node TEXT COLLATE "C" NOT NULL,
    lost BIGINT NOT NULL
);

CREATE TABLE marks (
    node TEXT COLLATE "C" NOT NULL,
    run BIGINT NOT NULL,
    high_water BIGINT NOT NULL,
    touched BIGINT NOT NULL,
    PRIMARY KEY (node, run)
);

CREATE TABLE states (
    name TEXT COLLATE "C" PRIMARY KEY,
    event_id TEXT COLLATE "C" NOT NULL
);
CREATE INDEX states_by_event ON states (event_id);

CREATE TABLE incidents (
    seq BIGINT PRIMARY KEY,
    id TEXT COLLATE "C" NOT NULL UNIQUE,
    opened BIGINT NOT NULL,
    ended BIGINT NOT NULL,
    merged BIGINT NOT NULL,
    signature BIGINT NOT NULL,
    members BIGINT NOT NULL,
    body BYTEA NOT NULL
);
CREATE INDEX incidents_by_end ON incidents (ended, opened, merged, signature, members);

CREATE TABLE evidence (
    incident_id TEXT COLLATE "C" NOT NULL,
    event_id TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (incident_id, event_id)
);
CREATE INDEX evidence_by_event ON evidence (event_id);

CREATE TABLE notes (
    name TEXT COLLATE "C" PRIMARY KEY,
    written BIGINT NOT NULL,
    body BYTEA NOT NULL
);
