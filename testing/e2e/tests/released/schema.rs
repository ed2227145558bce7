//! A database that a release made ends up with the tables of a new one.

use anyhow::Result;
use probelight_aggregator::store::Store;
use probelight_rig::postgres::Postgres;

use crate::{RELEASES, connect};

const COLUMNS_AND_INDEXES: &str = "\
    SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, collation_name, \
                     is_nullable, column_default) \
    FROM information_schema.columns WHERE table_schema = 'probelight' \
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'probelight' ORDER BY 1";

async fn schema_once_opened(server: &Postgres) -> Result<Vec<String>> {
    Store::open_postgres(&server.url(), None, Default::default()).await?;
    let rows = connect(server).await?.query(COLUMNS_AND_INDEXES, &[]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

#[tokio::test]
async fn each_postgres_schema_is_migrated_to_that_of_a_new_database() -> Result<()> {
    let Some(empty) = Postgres::start() else { return Ok(()) };
    let new = schema_once_opened(&empty).await?;
    assert!(new.contains(&"incidents 2 id text C NO".to_owned()), "{new:#?}");
    for release in RELEASES {
        let Some(server) = release.postgres().await? else { return Ok(()) };
        assert_eq!(schema_once_opened(&server).await?, new);
    }
    Ok(())
}
