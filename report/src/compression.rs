//! Recognizes a compressed file, so that an error can say what to do with it.

/// The bytes that each format starts with, its name, and a command that unpacks it to stdout.
const FORMATS: [(&[u8], &str, &str); 6] = [
    (b"\x1f\x8b", "gzip", "gzip -dc"),
    (b"\xfd7zXZ\0", "xz", "xz -dc"),
    (b"\x28\xb5\x2f\xfd", "zstd", "zstd -dc"),
    (b"BZh", "bzip2", "bzip2 -dc"),
    (b"PK\x03\x04", "zip", "unzip -p"),
    (b"\x04\x22\x4d\x18", "lz4", "lz4 -dc"),
];

/// Why a file that starts with these bytes cannot be read, if it is compressed.
pub fn refusal(start: &[u8]) -> Option<String> {
    let (_, name, command) = FORMATS.iter().find(|(magic, ..)| start.starts_with(magic))?;
    Some(format!("it is compressed with {name}; unpack it first, as `{command} FILE` does"))
}
