//! Text as editors, shells and clipboards deliver it.

use std::io::Read;

use anyhow::{Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use probelight_report::compression;

/// Reads UTF-8 or, with a BOM, UTF-16, and drops carriage returns. Other bytes become U+FFFD.
pub fn read_text(input: impl Read, most_mib: usize) -> Result<String> {
    let mut bytes = Vec::new();
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    decoded.take(((most_mib as u64) << 20) + 1).read_to_end(&mut bytes)?;
    if let Some(refusal) = compression::refusal(&bytes) {
        bail!(refusal);
    }
    ensure!(bytes.len() <= most_mib << 20, "it is larger than {most_mib} MiB");
    ensure!(
        !bytes.contains(&0),
        "it is not text, or is UTF-16 without a byte order mark; save it as UTF-8"
    );
    // Most text needs no copy, and it may be large.
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}
