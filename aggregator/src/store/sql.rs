//! The little that the store needs of a database, so that its logic is written once.

use std::borrow::Cow;

use probelight_proto::Timestamp;
use prost::Message;

use super::StoreError;

pub(super) type Result<T> = std::result::Result<T, StoreError>;

/// A database that can be connected to.
pub(super) trait Engine: Send + Sync {
    fn name(&self) -> &'static str;
    fn connect(&self) -> Result<Box<dyn Connection>>;
    /// The most that the store may take, where the engine has a volume to watch.
    fn room(&self) -> Option<u64> {
        None
    }
    /// What an operator should know, a sentence each.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }
    /// Removes what it set aside before this time.
    fn tidy(&self, _cutoff: Timestamp) {}
    /// Called when a statement finds the database damaged.
    fn note_damage(&self, _cause: &str) {}
}

/// Statements are written in the SQL that SQLite and PostgreSQL share, with `?1` for parameters.
/// No column is ever NULL.
pub(super) trait Connection: Send {
    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;
    fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>>;
    /// Runs one statement for each list of parameters, in order, and says how many rows each changed.
    fn execute_each(&mut self, sql: &str, parameters: &[Vec<Value>]) -> Result<Vec<u64>>;
    /// Asks one query for each list of parameters.
    fn query_each(&mut self, sql: &str, parameters: &[Vec<Value>]) -> Result<Vec<Vec<Row>>> {
        parameters.iter().map(|parameters| self.query(sql, parameters)).collect()
    }
    /// Begins a transaction that sees the database as it is now.
    fn begin_reading(&mut self) -> Result<()>;
    /// Begins a transaction that will write.
    fn begin(&mut self) -> Result<()>;
    /// How many migrations have run. Until the transaction ends, nobody else can migrate.
    fn schema_version(&mut self) -> Result<usize>;
    /// Runs the migration that leads to this version.
    fn migrate(&mut self, to_version: usize) -> Result<()>;
    /// The bytes in use, which fall as soon as rows are deleted.
    fn used_bytes(&mut self) -> Result<u64>;
}

impl dyn Connection + '_ {
    pub(super) fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<u64> {
        Ok(self.execute_each(sql, &[parameters.to_vec()])?.into_iter().sum())
    }

    /// Reads with several statements, between which no commit shows.
    pub(super) fn snapshot<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Connection) -> Result<T>,
    ) -> Result<T> {
        self.begin_reading()?;
        let value = work(self)?;
        self.script("COMMIT").map(|()| value)
    }

    /// The first column of the first row, or 0.
    pub(super) fn number(&mut self, sql: &str, parameters: &[Value]) -> Result<i64> {
        Ok(self.query(sql, parameters)?.first().map_or(0, |row| row.int(0)))
    }

    /// The first column of each row, decoded.
    pub(super) fn messages<M: Message + Default>(
        &mut self,
        sql: &str,
        parameters: &[Value],
    ) -> Result<Vec<M>> {
        self.query(sql, parameters)?.iter().map(|row| row.message(0)).collect()
    }
}

#[derive(Clone, Debug)]
pub(super) enum Value<'a> {
    Int(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl<'a> From<&'a String> for Value<'a> {
    fn from(text: &'a String) -> Self {
        text.as_str().into()
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a Vec<u8>> for Value<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl From<Vec<u8>> for Value<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// A statement's parameters.
macro_rules! values {
    ($($value:expr),*) => { Vec::from([$($crate::store::sql::Value::from($value)),*]) };
}
pub(super) use values;

pub(super) struct Row(pub(super) Vec<Value<'static>>);

impl Row {
    pub(super) fn int(&self, column: usize) -> i64 {
        if let Value::Int(number) = self.0[column] { number } else { 0 }
    }

    pub(super) fn text(&self, column: usize) -> &str {
        if let Value::Text(text) = &self.0[column] { text } else { "" }
    }

    pub(super) fn bytes(&self, column: usize) -> &[u8] {
        if let Value::Bytes(bytes) = &self.0[column] { bytes } else { &[] }
    }

    pub(super) fn message<M: Message + Default>(&self, column: usize) -> Result<M> {
        Ok(M::decode(self.bytes(column))?)
    }
}
