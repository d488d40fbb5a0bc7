//! A short cut through attributes in the one spelling that exporters write.
//!
//! They are nine tenths of an export, and matching them whole is several times faster than
//! parsing them token by token. Anything else, such as a space or an escape, is left to the parser.

/// Visits the name and the raw value of each attribute in the run at the start of `text`, and
/// returns the length of the run.
pub fn attributes<'a>(text: &'a [u8], mut visit: impl FnMut(&'a [u8], &'a [u8])) -> usize {
    let (mut next, mut length) = (text, 0);
    while let Some((name, value, rest)) = attribute(next) {
        visit(name, value);
        length = text.len() - rest.len();
        let [b',', rest @ ..] = rest else { break };
        next = rest;
    }
    length
}

/// The name, the value, and the text after `{"key":"…","value":{"…Value":…}}`.
#[inline]
fn attribute(text: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let text = text.strip_prefix(br#"{"key":""#)?;
    let (name, text) = text.split_at(plain_length(text)?);
    let text = text.strip_prefix(br#"","value":{""#)?;
    let text = (text.strip_prefix(br#"stringValue":"#))
        .or_else(|| text.strip_prefix(br#"intValue":"#))
        .or_else(|| text.strip_prefix(br#"doubleValue":"#))?;
    let (value, text) = text.split_at(scalar_length(text)?);
    Some((name, value, text.strip_prefix(b"}}")?))
}

#[inline]
fn scalar_length(text: &[u8]) -> Option<usize> {
    match text {
        [b'"', content @ ..] => {
            let length = plain_length(content)?;
            (content[length] == b'"').then_some(length + 2)
        }
        [b'0'..=b'9', ..] => text.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b'.')),
        _ => None,
    }
}

/// How far it is to a quote, a backslash or a control character. It looks at eight bytes at once.
#[inline]
fn plain_length(text: &[u8]) -> Option<usize> {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    // The lowest bit that this sets is in the first byte that is less than `limit`.
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word & each(0x80);
    for (index, bytes) in text.as_chunks().0.iter().enumerate() {
        let word = u64::from_le_bytes(*bytes);
        let found = below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ');
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    None
}
