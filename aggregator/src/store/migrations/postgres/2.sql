-- The SQLite file of the same name says what each table is for.
ALTER TABLE head ADD COLUMN last_event_id TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE head ADD COLUMN summed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN expired_until BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN expired_floor BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN thinnings BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN merged_until BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN pod_sweeps BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN upgrading BIGINT NOT NULL DEFAULT 1;
UPDATE head SET expired_floor = event_floor,
    last_event_id = coalesce((SELECT events.id FROM events WHERE seq = last_event), '');

DROP INDEX events_by_namespace;
DROP INDEX incidents_by_end;
DROP TABLE evidence;
ALTER TABLE events RENAME TO old_events;
ALTER TABLE spans RENAME TO old_spans;
ALTER TABLE incidents RENAME TO old_incidents;
ALTER TABLE states RENAME TO old_states;

CREATE TABLE spans (
    span BIGINT PRIMARY KEY,
    last_seq BIGINT NOT NULL,
    first_stored BIGINT NOT NULL,
    last_stored BIGINT NOT NULL,
    stage BIGINT NOT NULL,
    earliest BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    kinds BIGINT NOT NULL,
    events BIGINT NOT NULL,
    blocks BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    routine_bytes BIGINT NOT NULL,
    pod_bytes BIGINT NOT NULL
);

CREATE TABLE blocks (
    span BIGINT NOT NULL,
    namespace BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    first_seq BIGINT NOT NULL,
    kinds BIGINT NOT NULL,
    keys BYTEA NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (span, namespace, last_seq)
);

CREATE TABLE pods (
    digest BIGINT NOT NULL UNIQUE,
    body BYTEA NOT NULL
);

CREATE TABLE ids (
    stem BIGINT NOT NULL,
    last_number BIGINT NOT NULL,
    first_number BIGINT NOT NULL,
    span BIGINT NOT NULL,
    PRIMARY KEY (stem, last_number)
);

CREATE TABLE states (
    name TEXT COLLATE "C" PRIMARY KEY,
    seq BIGINT NOT NULL,
    namespace BIGINT NOT NULL
);
CREATE INDEX states_by_seq ON states (seq);
INSERT INTO states SELECT name, seq, namespace FROM old_states JOIN old_events ON id = event_id;
DROP TABLE old_states;

CREATE TABLE incidents (
    seq BIGINT PRIMARY KEY,
    id TEXT COLLATE "C" NOT NULL UNIQUE,
    opened BIGINT NOT NULL,
    ended BIGINT NOT NULL,
    merged BIGINT NOT NULL,
    signature BIGINT NOT NULL,
    members BIGINT NOT NULL,
    namespace BIGINT NOT NULL,
    brief BYTEA NOT NULL,
    body BYTEA NOT NULL
);
CREATE INDEX incidents_by_end ON incidents (ended, opened, merged, signature, members);

CREATE TABLE evidence (
    incident_id TEXT COLLATE "C" NOT NULL,
    span BIGINT NOT NULL,
    PRIMARY KEY (incident_id, span)
);
CREATE INDEX evidence_by_span ON evidence (span);

CREATE TABLE sums (
    seconds BIGINT NOT NULL,
    start BIGINT NOT NULL,
    namespace BIGINT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (seconds, start, namespace)
);

CREATE TABLE troubles (
    latest BIGINT NOT NULL,
    namespace BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (latest, namespace, seq)
);

CREATE TABLE tracks (
    uid TEXT COLLATE "C" PRIMARY KEY,
    namespace BIGINT NOT NULL,
    is_unready BIGINT NOT NULL,
    body BYTEA NOT NULL
);
CREATE INDEX unready_tracks ON tracks (namespace) WHERE is_unready = 1;

CREATE TABLE cuts (
    namespace BIGINT PRIMARY KEY,
    latest BIGINT NOT NULL
);

-- Replicas are replaced one by one, and what an older one wrote now would never be upgraded. Every write
-- begins by locking `head`, so this keeps such a replica from writing.
CREATE FUNCTION refuse_older_releases() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    known BIGINT := coalesce(nullif(current_setting('probelight.schema_version', true), ''), '1');
BEGIN
    IF known < (SELECT number FROM probelight.version) THEN
        RAISE EXCEPTION 'a newer release has migrated it, so this one cannot use it';
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER refuse_older_releases BEFORE UPDATE ON head
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_older_releases();
