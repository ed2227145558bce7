//! Zstandard, with one context for each thread: making one costs more than a small block does.

use std::{cell::RefCell, io};

use prost::Message;
use zstd::bulk::{Compressor, Decompressor};

use super::{StoreError, sql::Result};

const LEVEL: i32 = 1;
/// A frame that claims to hold more is damaged.
const MAX_BYTES: u64 = 1 << 30;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(
        Compressor::new(LEVEL).expect("the level is one that Zstandard has"),
    );
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub(super) fn compress(bytes: &[u8]) -> Vec<u8> {
    let compressed = COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(bytes));
    compressed.expect("it makes room for the worst case")
}

pub(super) fn decompress(frame: &[u8]) -> Result<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
    let size = size.filter(|size| *size <= MAX_BYTES).unwrap_or(0) as usize;
    let damaged = |error: io::Error| StoreError::Damaged(error.to_string());
    DECOMPRESSOR.with_borrow_mut(|it| it.decompress(frame, size)).map_err(damaged)
}

pub(super) fn pack(message: &impl Message) -> Vec<u8> {
    compress(&message.encode_to_vec())
}

pub(super) fn unpack<M: Message + Default>(frame: &[u8]) -> Result<M> {
    Ok(M::decode(&*decompress(frame)?)?)
}
