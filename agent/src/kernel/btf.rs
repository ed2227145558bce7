//! Finds member offsets and enum values in the kernel's BTF. aya's reader keeps those private.

use std::collections::HashMap;

const MAGIC: u16 = 0xeb9f;
/// Deeper than any real chain of typedefs or anonymous members; it ends loops in a damaged file.
const MAX_DEPTH: usize = 16;
/// More members than any look-up in a real file visits.
const MAX_VISITS: usize = 10_000;

mod kind {
    pub const INT: u32 = 1;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BtfError {
    #[error("it is not BTF")]
    NotBtf,
    #[error("it is cut off")]
    Truncated,
    #[error("it has a type of unknown kind {0}")]
    UnknownKind(u32),
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// Member offsets then carry a bit-field size in their top byte.
    has_bit_fields: bool,
    refers_to: u32,
    body: &'a [u8],
}

/// An index over the bytes of a BTF file.
pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts; type IDs count from 1.
    starts: Vec<u32>,
    /// Structs and enums by name.
    named: HashMap<&'a [u8], Vec<u32>>,
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(bytes.get(index * 4..index * 4 + 4)?.try_into().ok()?))
}

fn read_type(bytes: &[u8]) -> Result<Type<'_>, BtfError> {
    let field = |index| word(bytes, index).ok_or(BtfError::Truncated);
    let info = field(1)?;
    let (kind, count) = (info >> 24 & 0x7f, (info & 0x00ff_ffff) as usize);
    let body_bytes = match kind {
        kind::INT | kind::VAR | kind::DECL_TAG => 4,
        kind::ARRAY => 12,
        kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 12 * count,
        kind::ENUM | kind::FUNC_PROTO => 8 * count,
        2 | 7..=12 | 16 | kind::TYPE_TAG => 0,
        _ => return Err(BtfError::UnknownKind(kind)),
    };
    let body = bytes.get(12..12 + body_bytes).ok_or(BtfError::Truncated)?;
    Ok(Type { name: field(0)?, kind, has_bit_fields: info >> 31 == 1, refers_to: field(2)?, body })
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BtfError> {
        if !bytes.starts_with(&MAGIC.to_ne_bytes()) {
            return Err(BtfError::NotBtf);
        }
        let section = |index| {
            let start = word(bytes, 1)? as usize + word(bytes, index)? as usize;
            bytes.get(start..start + word(bytes, index + 1)? as usize)
        };
        let (types, strings) = section(2).zip(section(4)).ok_or(BtfError::Truncated)?;
        let mut btf = Self { types, strings, starts: Vec::new(), named: HashMap::new() };
        let mut start = 0;
        while start < types.len() {
            let found = read_type(&types[start..])?;
            btf.starts.push(start as u32);
            if matches!(found.kind, kind::STRUCT | kind::ENUM) {
                let id = btf.starts.len() as u32;
                btf.named.entry(btf.string(found.name)).or_default().push(id);
            }
            start += 12 + found.body.len();
        }
        Ok(btf)
    }

    fn string(&self, offset: u32) -> &'a [u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    fn by_id(&self, id: u32) -> Option<Type<'a>> {
        let start = *self.starts.get((id as usize).checked_sub(1)?)?;
        read_type(&self.types[start as usize..]).ok()
    }

    fn by_name(&self, name: &str) -> impl Iterator<Item = u32> {
        self.named.get(name.as_bytes()).cloned().unwrap_or_default().into_iter()
    }

    /// The struct or union behind any typedefs and qualifiers.
    fn composite(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_DEPTH {
            let found = self.by_id(id)?;
            match found.kind {
                kind::STRUCT | kind::UNION => return Some(found),
                kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG => id = found.refers_to,
                _ => return None,
            }
        }
        None
    }

    /// A member's bit offset and type, looking inside anonymous members as C does.
    fn member(&self, id: u32, name: &str) -> Option<(u32, u32)> {
        let mut pending = vec![(0_u32, id)];
        let mut visits = 0;
        while let Some((base, id)) = pending.pop() {
            let Some(composite) = self.composite(id) else { continue };
            let mask = if composite.has_bit_fields { 0x00ff_ffff } else { u32::MAX };
            for member in composite.body.chunks_exact(12) {
                visits += 1;
                let place = (base.checked_add(word(member, 2)? & mask)?, word(member, 1)?);
                match self.string(word(member, 0)?) {
                    _ if visits > MAX_VISITS => return None,
                    found if found == name.as_bytes() => return Some(place),
                    b"" => pending.push(place),
                    _ => {}
                }
            }
        }
        None
    }

    /// The bit offset of `"struct.member.member"`.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let (root, members) = path.split_once('.')?;
        // Drivers reuse common names for structs of their own.
        self.by_name(root).find_map(|id| {
            let (bits, _) = members.split('.').try_fold((0_u32, id), |(base, id), name| {
                let (bits, id) = self.member(id, name)?;
                Some((base.checked_add(bits)?, id))
            })?;
            Some(bits)
        })
    }

    /// The names and values of an enum; none if there is no such enum.
    pub fn variants(&self, name: &str) -> Vec<(&'a str, u32)> {
        let enums = self.by_name(name).filter_map(|id| self.by_id(id));
        enums
            .filter(|found| found.kind == kind::ENUM)
            .flat_map(|found| found.body.chunks_exact(8))
            .filter_map(|variant| {
                Some((str::from_utf8(self.string(word(variant, 0)?)).ok()?, word(variant, 1)?))
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct outer { int a; union { const struct inner b; }; }`, `struct inner { int a, c:1; }`
    /// and `enum e { a = 7 }`.
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0inner\0a\0b\0c\0e\0";
        let (outer, inner, a, b, c, e) = (1, 7, 13, 15, 17, 19);
        let types: &[&[u32]] = &[
            &[0, 1 << 24, 4, 32],
            &[outer, 4 << 24 | 2, 16, a, 1, 0, 0, 3, 64],
            &[0, 5 << 24 | 1, 8, b, 4, 0],
            &[0, 10 << 24, 5],
            &[inner, 1 << 31 | 4 << 24 | 2, 8, a, 1, 0, c, 1, 1 << 24 | 37],
            &[e, 6 << 24 | 1, 4, a, 7],
        ];
        let types = types.concat();
        let length = types.len() as u32 * 4;
        let header = [0x0001_eb9f, 24, 0, length, length, strings.len() as u32];
        let words = header.iter().chain(&types).flat_map(|word| word.to_ne_bytes());
        words.chain(*strings).collect()
    }

    #[test]
    fn members_are_found_through_unions_qualifiers_and_bit_fields() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.bit_offset("outer.b.c"), Some(64 + 37));
        assert_eq!(btf.bit_offset("outer.c"), None);
        assert_eq!(btf.variants("e"), [("a", 7)]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_file_that_is_cut_off_is_refused(length in 0..sample().len()) {
            prop_assert!(Btf::parse(&sample()[..length]).is_err());
        }

        #[test]
        fn a_damaged_file_never_yields_a_member_that_it_does_not_name(
            damage in prop::collection::vec((0..sample().len(), any::<u8>()), 1..6)
        ) {
            let mut bytes = sample();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            if let Ok(btf) = Btf::parse(&bytes) {
                btf.bit_offset("outer.b.c");
                btf.variants("e");
                prop_assert_eq!(btf.bit_offset("outer.no_such_member"), None);
            }
        }
    }
}
