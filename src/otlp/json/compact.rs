//! A short cut through attributes in the one spelling that exporters write.
//!
//! They are nine tenths of an export, and matching them whole is several times faster than
//! parsing them token by token. Anything else, such as a space or an escape, is left to the parser.

use wide::u8x16;

use crate::otlp::{Attributes, Builder, Value};

/// Takes in the run of such attributes at the start of `text`, and returns its length.
pub fn attributes<'a, B: Builder>(text: &'a [u8], attributes: &mut Attributes<'a>) -> usize {
    let (mut next, mut length) = (text, 0);
    while let Some(rest) = attribute::<B>(next, attributes) {
        length = text.len() - rest.len();
        let [b',', rest @ ..] = rest else { break };
        next = rest;
    }
    length
}

/// Takes in `{"key":"…","value":{"…Value":…}}`, and returns the text after it.
#[inline]
fn attribute<'a, B: Builder>(text: &'a [u8], attributes: &mut Attributes<'a>) -> Option<&'a [u8]> {
    let text = text.strip_prefix(br#"{"key":""#)?;
    let (name, text) = text.split_at(plain_length(text)?);
    let text = text.strip_prefix(br#"","value":{""#)?;
    let (scalar, text) = scalar(text)?;
    let rest = text.strip_prefix(b"}}")?;
    if let Some(slot) = B::slot(name) {
        let text = scalar.map(str::from_utf8).transpose().ok()?;
        attributes.values[slot] = Some(text.map_or(Value::Odd, |text| Value::Text(text.into())));
    }
    Some(rest)
}

/// The string or number in `…Value":…` as it is written, and the text after it.
#[inline]
fn scalar(text: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    if let Some(text) = text.strip_prefix(br#"stringValue":"#) {
        return string(text);
    }
    if let Some(text) = text.strip_prefix(br#"boolValue":"#) {
        return Some((None, text.strip_prefix(b"true").or(text.strip_prefix(b"false"))?));
    }
    let text = text.strip_prefix(br#"intValue":"#).or(text.strip_prefix(br#"doubleValue":"#))?;
    match text.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b'.'))? {
        0 => string(text),
        length => Some((Some(&text[..length]), &text[length..])),
    }
}

#[inline(always)]
fn string(text: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let (content, text) = text.split_at(plain_length(text)?);
    Some((Some(content), text.strip_prefix(b"\"")?))
}

/// How far it is to a quote, a backslash or a control character.
#[inline]
fn plain_length(text: &[u8]) -> Option<usize> {
    for (index, bytes) in text.as_chunks().0.iter().enumerate() {
        let bytes = u8x16::from_array(*bytes);
        let is = |byte: u8| bytes.simd_eq(u8x16::splat(byte));
        let is_control = bytes.simd_eq(bytes.min(u8x16::splat(0x1f)));
        let found = (is(b'"') | is(b'\\') | is_control).to_bitmask();
        if found != 0 {
            return Some(index * 16 + found.trailing_zeros() as usize);
        }
    }
    None
}
