//! Checksummed frames: a marker, the payload's length, its CRC-32, and a protobuf payload.

use prost::Message;

/// No UTF-8 text holds 0xFF, so a log line cannot pose as a frame. The last byte is the version.
const MARKER: [u8; 4] = [0xFF, b'p', b'l', 1];
const HEADER_BYTES: usize = 12;

pub fn encode(message: &impl Message, into: &mut Vec<u8>) {
    let payload = message.encode_to_vec();
    into.extend(MARKER);
    into.extend((payload.len() as u32).to_le_bytes());
    into.extend(crc32fast::hash(&payload).to_le_bytes());
    into.extend(payload);
}

/// The payload of the frame that `bytes` begins with, if it is whole and sound.
fn payload(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.strip_prefix(&MARKER)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let payload = rest.get(..u32::from_le_bytes(*length) as usize)?;
    // Zeroes after a marker would otherwise pass: the CRC of nothing is 0.
    let sound = !payload.is_empty() && crc32fast::hash(payload) == u32::from_le_bytes(*checksum);
    sound.then_some(payload)
}

/// Every sound frame. Damage costs only the frames that it touches.
pub fn decode_all<M: Message + Default>(mut bytes: &[u8]) -> impl Iterator<Item = M> {
    std::iter::from_fn(move || {
        loop {
            bytes = &bytes[bytes.iter().position(|&byte| byte == MARKER[0])?..];
            let payload = payload(bytes);
            bytes = &bytes[payload.map_or(1, |payload| HEADER_BYTES + payload.len())..];
            if let Some(message) = payload.and_then(|payload| M::decode(payload).ok()) {
                return Some(message);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    fn framed(texts: &[String]) -> (Vec<u8>, Vec<std::ops::Range<usize>>) {
        let (mut bytes, mut spans) = (Vec::new(), Vec::new());
        for text in texts {
            let start = bytes.len();
            encode(text, &mut bytes);
            spans.push(start..bytes.len());
        }
        (bytes, spans)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_changed_byte_costs_exactly_its_frame(
            mut texts in vec(".{1,40}", 1..20), at: Index, flip in 1..=255u8
        ) {
            let (mut bytes, spans) = framed(&texts);
            let at = at.index(bytes.len());
            bytes[at] ^= flip;
            texts.remove(spans.iter().position(|span| span.contains(&at)).unwrap());
            prop_assert_eq!(decode_all::<String>(&bytes).collect::<Vec<_>>(), texts);
        }

        #[test]
        fn a_torn_file_gives_its_whole_frames_whatever_follows_the_tear(
            texts in vec("[a-z]{1,40}", 1..20), at: Index, zeroes in 0..64usize
        ) {
            let (mut bytes, spans) = framed(&texts);
            let at = at.index(bytes.len());
            bytes.truncate(at);
            bytes.resize(at + zeroes, 0);
            let whole = spans.iter().filter(|span| span.end <= at).count();
            prop_assert_eq!(decode_all::<String>(&bytes).collect::<Vec<_>>(), &texts[..whole]);
        }

        #[test]
        fn noise_holds_no_frame(noise in vec(any::<u8>(), 0..200)) {
            prop_assert_eq!(decode_all::<String>(&[&MARKER[..], &noise].concat()).count(), 0);
        }
    }
}
