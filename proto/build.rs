//! Generates the messages, services and JSON mapping, with no protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message as _;

const ROOTS: [&str; 5] = [
    "probelight/v1/views.proto",
    "probelight/v1/notification.proto",
    "probelight/v1/query.proto",
    "probelight/v1/export.proto",
    "probelight/ingest/v1/ingest.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=probelight");
    let descriptors = protox::compile(ROOTS, ["."])?;
    let encoded = descriptors.encode_to_vec();
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), &encoded)?;

    tonic_prost_build::configure()
        .btree_map(".")
        .codec_path("crate::codec::Codec")
        .extern_path(".google.protobuf.Timestamp", "crate::Timestamp")
        .extern_path(".google.protobuf.Duration", "crate::Duration")
        .compile_fds(descriptors)?;

    // A newer release may add fields and enum values; an older reader must still get the rest.
    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .btree_map(["."])
        .ignore_unknown_fields()
        .ignore_unknown_enum_variants()
        .build(&[".probelight.v1"])?;
    Ok(())
}
