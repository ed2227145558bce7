-- The tables whose bodies may be of an earlier release's form, and the last `seq` that was upgraded.
-- A row is deleted when its table is done.
CREATE TABLE upgrades (
    name TEXT PRIMARY KEY,
    reached INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO upgrades VALUES ('events', 0), ('incidents', 0);
