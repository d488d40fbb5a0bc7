//! Recognises the start of an export, also in the midst of damage.

use prost::encoding::decode_varint;

/// Enough bytes to recognise any start.
pub const LOOKAHEAD: usize = 1024;
pub const PREFIX_BYTES: usize = 4;

/// The tags of protobuf's fields 1 and 2, with a length.
const FIRST: u8 = 0x0a;
const SECOND: u8 = 0x12;

/// `{"resourceLogs"` and its like, but not the `{"resource"` inside one.
pub fn is_json(bytes: &[u8]) -> bool {
    let [b'{', rest @ ..] = bytes else { return false };
    let rest = rest[..rest.len().min(LOOKAHEAD / 2)].trim_ascii_start();
    matches!(rest.strip_prefix(b"\"resource"), Some([b'L' | b'M' | b'S' | b'_', ..]))
}

/// The lengths of the header and of the content of one resource's part of a protobuf export.
pub fn protobuf(bytes: &[u8]) -> Option<(usize, usize)> {
    let (length, part) = first_field(bytes, usize::MAX)?;
    let lacks_resource = part.starts_with(&[SECOND]);
    (lacks_resource || is_surely_protobuf(bytes)).then_some((bytes.len() - part.len(), length))
}

/// Four first fields in one another occur nowhere else in an export: the part, its resource, that
/// one's first attribute, and its name.
pub fn is_surely_protobuf(bytes: &[u8]) -> bool {
    let after_name = || {
        let (part_length, part) = first_field(bytes, usize::MAX)?;
        let (resource_length, resource) = first_field(part, part_length)?;
        if resource_length == 0 {
            return Some(resource);
        }
        let (attribute_length, attribute) = first_field(resource, resource_length)?;
        let (name_length, name) = first_field(attribute, attribute_length)?;
        name.get(name_length..)
    };
    after_name().is_some_and(|rest| rest.starts_with(&[SECOND]))
}

/// The length of a field that fits in its parent, and the bytes from its content on.
fn first_field(bytes: &[u8], parent_length: usize) -> Option<(usize, &[u8])> {
    let mut rest = bytes.strip_prefix(&[FIRST])?;
    let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
    (length < parent_length).then_some((length, rest))
}

/// A big-endian length before an export. An export shows its own end, so the value is not needed.
pub fn is_prefix(bytes: &[u8]) -> bool {
    match bytes.split_first_chunk::<PREFIX_BYTES>() {
        Some(([..0x09, ..], rest)) => {
            is_json(rest) || protobuf(rest).is_some() || (bytes[3] == 2 && rest.starts_with(b"{}"))
        }
        _ => false,
    }
}
