//! A short cut through attributes in the one spelling that exporters write.
//!
//! They are nine tenths of an export, and matching them whole is several times faster than
//! parsing them token by token. Anything else, such as a space or an escape, is left to the parser.

use std::borrow::Cow;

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
        let value = match scalar {
            Scalar::Written(text) => Value::Text(Cow::Borrowed(str::from_utf8(text).ok()?)),
            Scalar::Whole(number) => Value::Number(number as f64),
            Scalar::Boolean => Value::Odd,
        };
        attributes.set(slot, value);
    }
    Some(rest)
}

enum Scalar<'a> {
    Written(&'a [u8]),
    Whole(u64),
    Boolean,
}

/// The value in `…Value":…`, and the text after it.
#[inline]
fn scalar(text: &[u8]) -> Option<(Scalar<'_>, &[u8])> {
    if let Some(text) = text.strip_prefix(br#"stringValue":"#) {
        return string(text);
    }
    if let Some(text) = text.strip_prefix(br#"intValue":"#) {
        return whole_number(text).or_else(|| string(text));
    }
    if let Some(text) = text.strip_prefix(br#"doubleValue":"#) {
        let length = text.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b'.'))?;
        return (length > 0).then_some((Scalar::Written(&text[..length]), &text[length..]));
    }
    let text = text.strip_prefix(br#"boolValue":"#)?;
    Some((Scalar::Boolean, text.strip_prefix(b"true").or(text.strip_prefix(b"false"))?))
}

#[inline(always)]
fn string(text: &[u8]) -> Option<(Scalar<'_>, &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let (content, text) = text.split_at(plain_length(text)?);
    Some((Scalar::Written(content), text.strip_prefix(b"\"")?))
}

#[inline]
fn whole_number(mut text: &[u8]) -> Option<(Scalar<'_>, &[u8])> {
    let mut number = None;
    while let [digit @ b'0'..=b'9', rest @ ..] = text {
        let tens = number.unwrap_or(0u64).checked_mul(10)?;
        number = Some(tens.checked_add(u64::from(digit - b'0'))?);
        text = rest;
    }
    Some((Scalar::Whole(number?), text))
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
