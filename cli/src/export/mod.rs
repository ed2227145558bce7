//! `probelight export`.

mod document;
mod records;
mod scope;
mod states;

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
pub use document::events_of;
use probelight_proto::v1::Filter;
use tempfile::NamedTempFile;

use self::scope::Scope;
use crate::{
    Outcome,
    args::{Export, ExportFormat},
    output::{HINT, write_failed},
    session::Session,
    source::{Recording, Source},
    why,
};

pub async fn run(session: &Session, args: Export) -> Result<Outcome> {
    let namespaces = match &args.target {
        Some(target) if target.has_no_namespace() => Vec::new(),
        Some(_) => session.flags.named_namespaces(),
        None => session.filter(&args.places).namespaces,
    };
    session.source.expect_namespaces(&namespaces).await?;
    let scope = match &args.target {
        Some(target) => match why::incidents_of(session, target).await? {
            ids if ids.is_empty() => bail!(
                "there is no incident with the id or subject {target}{HINT}`probelight incidents -A` \
                 lists them"
            ),
            ids => Scope::Incidents(ids),
        },
        None => Scope::Window(
            Filter { causes: args.cause.clone(), ..session.filter(&args.places) }.into(),
        ),
    };
    let format = format(&args, session.output.json);
    let write = async |out: &mut (dyn Write + Send)| {
        let mut out = BufWriter::new(out);
        match format {
            _ if args.anonymize => anonymized(session, &scope, format, &mut out).await?,
            ExportFormat::Json => records::write(&session.source, &scope, &mut out).await?,
            _ => document::write(&session.source, &scope, format, &mut out).await?,
        }
        out.flush().map_err(write_failed)
    };
    match args.file.as_deref().filter(|path| *path != "-") {
        None => write(&mut io::stdout()).await?,
        Some(path) => to_file(path, write).await?,
    }
    Ok(Outcome::Done)
}

/// A document is made from the anonymized records, so that names are replaced in one place only.
async fn anonymized(
    session: &Session,
    scope: &Scope,
    format: ExportFormat,
    out: &mut impl Write,
) -> Result<()> {
    let scratch =
        || NamedTempFile::new().map(BufWriter::new).context("cannot make a temporary file");
    let mut plain = scratch()?;
    records::write(&session.source, scope, &mut plain).await?;
    if format == ExportFormat::Json {
        return records::anonymize(plain.get_ref().path(), out);
    }
    let mut hidden = scratch()?;
    records::anonymize(plain.get_ref().path(), &mut hidden)?;
    let recording = Recording::read(hidden.get_ref().reopen()?, session.output)?;
    let scope = match scope {
        Scope::Incidents(ids) if ids.len() == 1 => {
            Scope::Incidents(vec![recording.header.incident_id.clone()])
        }
        _ => Scope::Window(Filter { selector: String::new(), ..session.window.clone() }.into()),
    };
    document::write(&Source::Recording(recording.into()), &scope, format, out).await
}

fn format(args: &Export, json: bool) -> ExportFormat {
    let extension = args.file.as_ref().and_then(|path| path.extension()?.to_str());
    args.format.unwrap_or(match extension.map(str::to_lowercase).as_deref() {
        Some("html" | "htm") => ExportFormat::Html,
        Some("json" | "jsonl" | "ndjson") => ExportFormat::Json,
        _ if json => ExportFormat::Json,
        _ => ExportFormat::Markdown,
    })
}

/// A file is replaced only by a whole export, so it may be the one that `--from` reads.
async fn to_file(
    path: &Path,
    write: impl AsyncFnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    let failed = || format!("cannot write {}", path.display());
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    if real.metadata().is_ok_and(|found| !found.is_file()) {
        return write(&mut File::create(real).with_context(failed)?).await;
    }
    let folder = real.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    anyhow::ensure!(folder.is_dir(), "{}: there is no folder {}", failed(), folder.display());
    let mut file = tempfile::Builder::new()
        .make_in(folder, |path| File::create_new(path))
        .with_context(failed)?;
    write(&mut file).await?;
    file.persist(real).map(drop).with_context(failed)
}
