//! The embedded engine: one SQLite file in the data directory.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use probelight_proto::Timestamp;
use rusqlite::{
    ErrorCode, OpenFlags, ToSql, params_from_iter,
    types::{Assign, ValueRef},
};

use super::{
    StoreError, schema,
    sql::{Connection, Engine, Result, Row, Value},
};

pub(super) const FILE: &str = "probelight.db";
const MIGRATIONS: [&str; schema::VERSION] =
    [include_str!("migrations/sqlite/1.sql"), include_str!("migrations/sqlite/2.sql")];
const SET_ASIDE_PREFIX: &str = "damaged-";
/// Left by a process that met damage, for the next one to act on.
const DAMAGE_NOTE: &str = "probelight.db.damage";
/// A larger file would take too long to check at start; damage shows when it is read.
const MAX_CHECKED_BYTES: u64 = 256 << 20;
/// The rest is for the write-ahead log, and for what comes between two passes of retention.
const SHARE_OF_VOLUME: f64 = 0.8;

pub(super) struct Sqlite {
    dir: PathBuf,
    /// Why the earlier database was set aside, if that just happened.
    pub(super) damage: Option<String>,
    _lock: File,
}

impl Sqlite {
    /// Takes the directory, and sets a damaged database aside.
    pub(super) fn open(dir: &Path) -> Result<Self> {
        let failed = |error: io::Error| StoreError::Failed(format!("{}: {error}", dir.display()));
        fs::create_dir_all(dir).map_err(failed)?;
        let lock = File::create(dir.join("probelight.lock")).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(dir.into())),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
        }
        let damage = match inspect(dir) {
            Ok(()) => None,
            Err(StoreError::Damaged(cause)) => Some(cause),
            Err(other) => return Err(other),
        };
        if damage.is_some() {
            // Each may be as large as the volume allows, so only the latest is kept.
            all_set_aside(dir).try_for_each(fs::remove_dir_all).map_err(failed)?;
            set_aside(dir).map_err(failed)?;
        }
        Ok(Self { dir: dir.into(), damage, _lock: lock })
    }
}

/// Looks at an existing database without writing to it.
fn inspect(dir: &Path) -> Result<()> {
    if let Ok(size) = fs::metadata(dir.join(FILE)).map(|file| file.len()) {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY;
        let mut db = rusqlite::Connection::open_with_flags(dir.join(FILE), flags)?;
        let version = db.schema_version()?;
        schema::check_version(version)?;
        if version > 0 && Connection::query(&mut db, "SELECT id FROM head", &[])?.is_empty() {
            return Err(schema::no_head());
        }
        if size <= MAX_CHECKED_BYTES {
            let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict != "ok" {
                return Err(StoreError::Damaged(verdict.replace('\n', " ")));
            }
        }
    }
    fs::read_to_string(dir.join(DAMAGE_NOTE)).map_or(Ok(()), |why| Err(StoreError::Damaged(why)))
}

fn all_set_aside(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(SET_ASIDE_PREFIX))
        .map(|entry| entry.path())
}

fn set_aside(dir: &Path) -> io::Result<()> {
    let time = Timestamp::now().to_jiff().strftime("%Y%m%dT%H%M%S%.3fZ");
    let aside = dir.join(format!("{SET_ASIDE_PREFIX}{time}"));
    fs::create_dir(&aside)?;
    // The database goes after its log, so that a crash here cannot give the log to a new one.
    for name in [&format!("{FILE}-wal"), &format!("{FILE}-shm"), FILE, DAMAGE_NOTE] {
        match fs::rename(dir.join(name), aside.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

impl Engine for Sqlite {
    fn name(&self) -> &'static str {
        "sqlite"
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        let db = rusqlite::Connection::open(self.dir.join(FILE))?;
        db.busy_timeout(Duration::from_secs(10))?;
        db.set_prepared_statement_cache_capacity(128);
        // Temporary tables stay in memory because the root file system is read-only.
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;
             PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432;
             PRAGMA cache_size = -2048;",
        )?;
        Ok(Box::new(db))
    }

    fn room(&self) -> Option<u64> {
        let volume = rustix::fs::statvfs(&self.dir).ok()?;
        let own = fs::metadata(self.dir.join(FILE)).map_or(0, |file| file.len());
        Some(((volume.f_bavail * volume.f_frsize + own) as f64 * SHARE_OF_VOLUME) as u64)
    }

    fn problems(&self) -> Vec<String> {
        let problem =
            |path: PathBuf| format!("A damaged database was set aside in {}.", path.display());
        all_set_aside(&self.dir).map(problem).collect()
    }

    fn tidy(&self, cutoff: Timestamp) {
        for path in all_set_aside(&self.dir) {
            let changed = path.metadata().and_then(|folder| folder.modified()).ok();
            let changed = changed.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            if changed.is_some_and(|changed| (changed.as_secs() as i64) < cutoff.seconds)
                && let Err(error) = fs::remove_dir_all(&path)
            {
                tracing::warn!("cannot remove {}: {error}", path.display());
            }
        }
    }

    fn note_damage(&self, cause: &str) {
        if let Err(error) = fs::write(self.dir.join(DAMAGE_NOTE), cause) {
            tracing::error!("cannot note the damage for the next start: {error}");
        }
    }
}

impl Connection for rusqlite::Connection {
    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.execute_batch(sql)?)
    }

    fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let mut statement = self.prepare_cached(sql)?;
        let columns = statement.column_count();
        let rows = statement.query_map(params_from_iter(parameters), |row| {
            let values = (0..columns).map(|column| row.get_ref(column).map(owned));
            values.collect::<rusqlite::Result<_>>().map(Row)
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    fn execute_each(&mut self, sql: &str, parameters: &[Vec<Value>]) -> Result<Vec<u64>> {
        let mut statement = self.prepare_cached(sql)?;
        parameters.iter().map(|row| Ok(statement.execute(params_from_iter(row))? as u64)).collect()
    }

    fn begin_reading(&mut self) -> Result<()> {
        self.script("BEGIN")
    }

    fn begin(&mut self) -> Result<()> {
        // Only the writer has use for a large cache: each commit empties the readers'.
        self.script("PRAGMA cache_size = -32768; BEGIN IMMEDIATE")
    }

    fn schema_version(&mut self) -> Result<usize> {
        Ok(self.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0))? as usize)
    }

    fn migrate(&mut self, to_version: usize) -> Result<()> {
        let sql = MIGRATIONS[to_version - 1];
        self.script(&format!("{sql}; PRAGMA user_version = {to_version}"))
    }

    fn used_bytes(&mut self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size \
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.query_row(sql, [], |row| row.get::<_, i64>(0))? as u64)
    }
}

fn owned(value: ValueRef) -> Value<'static> {
    match value {
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned().into()),
        ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec().into()),
        ValueRef::Null | ValueRef::Real(_) => Value::Int(0),
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Int(number) => to.assign_int(*number),
            Self::Text(text) => to.assign_transient_text(text),
            Self::Bytes(bytes) => to.assign_transient_blob(bytes),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}
