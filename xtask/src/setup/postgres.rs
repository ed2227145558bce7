//! PostgreSQL, which the store's tests start for themselves.

use std::path::Path;

use anyhow::{Context, Result};

use super::debian::{self, Apt};
use crate::{files, paths};

/// Returns whether it is an unpacked one, which may need the unpacked libraries.
pub fn ensure() -> Result<bool> {
    if paths::on_path("initdb").is_some() || has_server(Path::new("/")) {
        return Ok(false);
    }
    if !has_server(&debian::root()) {
        let apt = Apt::open().context("put PostgreSQL's initdb on PATH")?;
        let mut packages = apt.search("^postgresql-[0-9]+$")?;
        packages = vec![packages.pop().context("no package has PostgreSQL")?];
        packages.extend(apt.missing_libraries(&packages)?);
        apt.unpack(&packages, &debian::root())?;
    }
    Ok(true)
}

fn has_server(root: &Path) -> bool {
    let versions = files::list(&root.join("usr/lib/postgresql"));
    versions.iter().any(|version| version.join("bin/initdb").exists())
}
