CREATE TABLE upgrades (
    name TEXT COLLATE "C" PRIMARY KEY,
    reached BIGINT NOT NULL
);
INSERT INTO upgrades VALUES ('events', 0), ('incidents', 0);

-- Replicas are replaced one by one, and what an older one wrote now would never be upgraded. Every write
-- begins by locking `head`, so this leaves such a replica able only to read.
CREATE FUNCTION refuse_older_releases() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    known BIGINT := coalesce(nullif(current_setting('probelight.schema_version', true), ''), '1');
BEGIN
    IF known < (SELECT number FROM probelight.version) THEN
        RAISE EXCEPTION 'a newer release has migrated it, so this one may only read';
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER refuse_older_releases BEFORE UPDATE ON head
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_older_releases();
