//! A change to the .proto files may add to what was released, and do nothing else.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::Result;

use crate::{RELEASES, Release, SECOND};

const ROOTS: [&str; 5] = [
    "probelight/v1/query.proto",
    "probelight/v1/export.proto",
    "probelight/v1/views.proto",
    "probelight/v1/notification.proto",
    "probelight/ingest/v1/ingest.proto",
];

/// All that the wire, the JSON and generated code depend on, a line each.
fn promises(folders: &[&Path]) -> Result<BTreeSet<String>> {
    let mut compiler = protox::Compiler::new(folders)?;
    let is_there = |root: &&str| folders.iter().any(|folder| folder.join(root).exists());
    let pool = compiler.open_files(ROOTS.into_iter().filter(is_there))?.descriptor_pool();
    let mut lines = BTreeSet::new();
    for message in pool.all_messages() {
        lines.insert(format!("message {}", message.full_name()));
        for field in message.fields() {
            let declared = field.field_descriptor_proto();
            lines.insert(format!(
                "{} = {}: {:?} {:?} {}, JSON {}, in {:?}",
                field.full_name(),
                field.number(),
                field.cardinality(),
                declared.r#type(),
                declared.type_name(),
                field.json_name(),
                field.containing_oneof().map(|oneof| oneof.name().to_owned()),
            ));
        }
    }
    for of in pool.all_enums() {
        let name = of.full_name();
        lines.extend(of.values().map(|it| format!("{name}.{} = {}", it.name(), it.number())));
    }
    for service in pool.services() {
        lines.extend(service.methods().map(|method| {
            let streams = (method.is_client_streaming(), method.is_server_streaming());
            let (input, output) = (method.input(), method.output());
            let types = (input.full_name(), output.full_name());
            format!("rpc {} {types:?}, streams {streams:?}", method.full_name())
        }));
    }
    Ok(lines)
}

fn broken_by(release: &Release, folders: &[&Path]) -> Result<Vec<String>> {
    Ok(promises(&[&release.file("proto")])?.difference(&promises(folders)?).cloned().collect())
}

#[test]
fn no_released_message_field_value_or_method_has_changed() -> Result<()> {
    let current = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../proto");
    for release in RELEASES {
        assert_eq!(broken_by(&release, &[&current])?, [""; 0]);
    }
    Ok(())
}

#[test]
fn a_field_that_is_renamed_renumbered_retyped_or_removed_is_caught() -> Result<()> {
    let (file, field) = ("probelight/v1/incident.proto", "bool deadlock = 28;");
    let text = fs::read_to_string(SECOND.file("proto").join(file))?;
    for (changed, breaks) in [
        ("bool cycle = 28;", 1),
        ("bool deadlock = 99;", 1),
        ("string deadlock = 28;", 1),
        ("repeated bool deadlock = 28;", 1),
        ("", 1),
        ("bool deadlock = 28; bool added = 99;", 0),
    ] {
        let folder = tempfile::tempdir()?;
        fs::create_dir_all(folder.path().join("probelight/v1"))?;
        fs::write(folder.path().join(file), text.replace(field, changed))?;
        assert_eq!(
            broken_by(&SECOND, &[folder.path(), &SECOND.file("proto")])?.len(),
            breaks,
            "{changed}"
        );
    }
    Ok(())
}
