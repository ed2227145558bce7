//! The shared engine: PostgreSQL, in a schema named `probelight`.

use std::{collections::HashMap, error::Error, path::Path, sync::Arc, time::Duration};

use bytes::BytesMut;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use probelight_proto::tls::client_trusting;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject as _},
};
use tokio::{runtime::Handle, task::JoinHandle, time::timeout};
use tokio_postgres::{
    Client, Config, Statement,
    config::SslMode,
    types::{IsNull, ToSql, Type, to_sql_checked},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    StoreError,
    any_name::AnyName,
    schema::VERSION,
    sql::{Connection, Engine, Result, Row, Value},
};

const MIGRATIONS: [&str; VERSION] =
    [include_str!("migrations/postgres/1.sql"), include_str!("migrations/postgres/2.sql")];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STATEMENTS: usize = 256;
/// Statements that may be on their way at once.
const PIPELINE: usize = 512;
/// A replica that hangs while it holds the head's lock is thrown out before its lead is taken over.
const SESSION: &str = "SET search_path = probelight; SET client_min_messages = warning; \
                       SET idle_in_transaction_session_timeout = '7s'; SET jit = off; \
                       SELECT set_config('synchronous_commit', 'on', false) \
                       WHERE current_setting('synchronous_commit') = 'off'";

pub(super) struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
    runtime: Handle,
}

impl Postgres {
    /// Unless the URL says `sslmode=disable`, TLS is required and the server is verified: against
    /// `ca_file`, else the URL's `sslrootcert`, else the system's roots. `sslmode=verify-ca` leaves
    /// out the server's name, but not with the system's roots, which vouch for anyone.
    pub(super) fn new(url: &str, ca_file: Option<&Path>) -> Result<Self> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let (tls_options, others): (Vec<_>, Vec<_>) = query
            .split('&')
            .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let option = |key| tls_options.iter().find_map(|pair| pair.strip_prefix(key));
        if !base.starts_with("postgres://") && !base.starts_with("postgresql://") {
            return Err(StoreError::Setting("its URL must begin with postgres://".into()));
        }
        // The parser's errors name the option, never its value, which may be a password.
        let config = format!("{base}?{}", others.join("&")).parse::<Config>();
        let mut config = config.map_err(|error| StoreError::Setting(describe(&error)))?;
        let is_plain = option("sslmode=") == Some("disable");
        config
            .ssl_mode(if is_plain { SslMode::Disable } else { SslMode::Require })
            .application_name("probelight")
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_user_timeout(3 * CONNECT_TIMEOUT);
        let in_url = option("sslrootcert=").filter(|file| *file != "system").map(Path::new);
        let ca_file = ca_file.or(in_url);
        let roots = if is_plain { RootCertStore::empty() } else { roots(ca_file)? };
        let mut tls = client_trusting(roots.clone());
        if option("sslmode=") == Some("verify-ca") && ca_file.is_some() {
            let algorithms = tls.crypto_provider().signature_verification_algorithms;
            tls.dangerous()
                .set_certificate_verifier(Arc::new(AnyName { roots: roots.into(), algorithms }));
        }
        Ok(Self { config, tls: MakeRustlsConnect::new(tls), runtime: Handle::current() })
    }
}

fn roots(file: Option<&Path>) -> Result<RootCertStore> {
    let certificates = match file {
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| StoreError::Setting(format!("{}: {error}", file.display())))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    let none = "there is no CA to verify the server with: give --database-ca-file, or put \
                sslmode=disable in its URL";
    if roots.is_empty() { Err(StoreError::Setting(none.into())) } else { Ok(roots) }
}

impl Engine for Postgres {
    fn name(&self) -> &'static str {
        "postgresql"
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        let connecting = self.config.connect(self.tls.clone());
        let (client, connection) = wait(&self.runtime, 2 * CONNECT_TIMEOUT, connecting)?;
        let mut session = Session {
            client,
            driver: self.runtime.spawn(async { drop(connection.await) }),
            runtime: self.runtime.clone(),
            statements: HashMap::new(),
        };
        // The trigger on `head` compares this with the schema's version.
        session.script(&format!("SET probelight.schema_version = {VERSION}; {SESSION}"))?;
        Ok(Box::new(session))
    }
}

struct Session {
    client: Client,
    driver: JoinHandle<()>,
    runtime: Handle,
    statements: HashMap<String, Statement>,
}

impl Drop for Session {
    /// Closes the socket even if a statement hangs, so that the server rolls back.
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Session {
    fn prepare(&mut self, sql: &str, parameters: &[Value]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let types = parameters.iter().map(|value| match value {
            Value::Int(_) => Type::INT8,
            Value::Text(_) => Type::TEXT,
            Value::Bytes(_) => Type::BYTEA,
        });
        let (text, types) = (sql.replace('?', "$"), types.collect::<Vec<_>>());
        let statement = self.wait(self.client.prepare_typed(&text, &types))?;
        if self.statements.len() >= MAX_STATEMENTS {
            self.statements.clear();
        }
        self.statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }

    async fn rows(&self, statement: &Statement, parameters: &[Value<'_>]) -> Answer<Vec<Row>> {
        let rows = self.client.query_raw(statement, parameters).await?;
        rows.map(|row| convert(&row?)).try_collect().await
    }

    fn wait<T>(&self, work: impl Future<Output = Answer<T>>) -> Result<T> {
        wait(&self.runtime, STATEMENT_TIMEOUT, work)
    }

    fn number(&mut self, sql: &str) -> Result<i64> {
        <dyn Connection>::number(self, sql, &[])
    }
}

impl Connection for Session {
    fn script(&mut self, sql: &str) -> Result<()> {
        self.wait(self.client.batch_execute(sql))
    }

    fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let statement = self.prepare(sql, parameters)?;
        self.wait(self.rows(&statement, parameters))
    }

    fn execute_each(&mut self, sql: &str, parameters: &[Vec<Value>]) -> Result<Vec<u64>> {
        let Some(first) = parameters.first() else { return Ok(Vec::new()) };
        let statement = self.prepare(sql, first)?;
        // Each is sent when it is first polled, which `buffered` does in order.
        let runs = stream::iter(parameters).map(|row| self.client.execute_raw(&statement, row));
        self.wait(runs.buffered(PIPELINE).try_collect())
    }

    fn query_each(&mut self, sql: &str, parameters: &[Vec<Value>]) -> Result<Vec<Vec<Row>>> {
        let Some(first) = parameters.first() else { return Ok(Vec::new()) };
        let statement = self.prepare(sql, first)?;
        let runs = stream::iter(parameters).map(|row| self.rows(&statement, row));
        self.wait(runs.buffered(PIPELINE).try_collect())
    }

    fn begin_reading(&mut self) -> Result<()> {
        self.script("BEGIN ISOLATION LEVEL REPEATABLE READ")
    }

    fn begin(&mut self) -> Result<()> {
        self.script("BEGIN ISOLATION LEVEL READ COMMITTED")
    }

    fn schema_version(&mut self) -> Result<usize> {
        self.script("SELECT pg_advisory_xact_lock(hashtext('probelight'))")?;
        let exists = "SELECT count(*) FROM pg_tables WHERE schemaname = 'probelight' AND tablename = 'version'";
        Ok(if self.number(exists)? == 0 {
            0
        } else {
            self.number("SELECT number FROM probelight.version")? as usize
        })
    }

    fn migrate(&mut self, to_version: usize) -> Result<()> {
        // Even IF NOT EXISTS takes the right to create, which a schema made for us need not come with.
        if self.number("SELECT count(*) FROM pg_namespace WHERE nspname = 'probelight'")? == 0 {
            self.script("CREATE SCHEMA probelight")?;
        }
        self.script(MIGRATIONS[to_version - 1])?;
        self.script(&format!("UPDATE version SET number = {to_version}"))
    }

    /// An estimate, since PostgreSQL's files do not shrink: the bodies, and 200 bytes a row for its
    /// header and index entries.
    fn used_bytes(&mut self) -> Result<u64> {
        let sql = "SELECT CAST((SELECT coalesce(sum(bytes + pod_bytes + 200 * blocks), 0) FROM spans) \
                   + (SELECT coalesce(sum(length(brief) + length(body) + 200), 0) FROM incidents) \
                   + (SELECT coalesce(sum(length(body) + 200), 0) FROM sums) \
                   + (SELECT coalesce(sum(length(body) + 200), 0) FROM troubles) AS BIGINT)";
        Ok(self.number(sql)? as u64)
    }
}

type Answer<T> = std::result::Result<T, tokio_postgres::Error>;

fn wait<T>(runtime: &Handle, limit: Duration, work: impl Future<Output = Answer<T>>) -> Result<T> {
    match runtime.block_on(async { timeout(limit, work).await }) {
        Ok(answer) => answer.map_err(|error| StoreError::Failed(describe(&error))),
        Err(_) => Err(StoreError::Failed(format!("no answer in {} s", limit.as_secs()))),
    }
}

fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn convert(row: &tokio_postgres::Row) -> Answer<Row> {
    let values = row.columns().iter().enumerate().map(|(index, column)| {
        Ok(match *column.type_() {
            Type::TEXT => Value::Text(row.try_get::<_, String>(index)?.into()),
            Type::BYTEA => Value::Bytes(row.try_get::<_, Vec<u8>>(index)?.into()),
            _ => Value::Int(row.try_get(index)?),
        })
    });
    values.collect::<Answer<_>>().map(Row)
}

impl ToSql for Value<'_> {
    fn to_sql(
        &self,
        of: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Int(number) => number.to_sql(of, out),
            // PostgreSQL refuses a NUL, and one agent's event must not fail everyone's commit.
            Self::Text(text) if text.contains('\0') => {
                text.replace('\0', "\u{fffd}").to_sql(of, out)
            }
            Self::Text(text) => text.to_sql(of, out),
            Self::Bytes(bytes) => bytes.to_sql(of, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
