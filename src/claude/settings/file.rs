//! Reads one settings file the way the client does.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde_json::value::RawValue;

use crate::claude::config::{Layer, Origin, Variables};

/// The client skips a larger settings file.
pub const MAX_SETTINGS_BYTES: u64 = 2 << 20;

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// An administrator's file that we can't read may say anything.
pub fn managed_layer(path: &Path) -> Option<Layer> {
    let mut bytes = match read(path, MAX_SETTINGS_BYTES) {
        Ok(bytes) if bytes.trim_ascii().is_empty() => return None,
        Err(_) if !path.exists() => return None,
        other => other.ok(),
    };
    if path.extension().is_some_and(|extension| extension == "plist") {
        let list = bytes.and_then(|bytes| plist::from_bytes::<plist::Value>(&bytes).ok());
        bytes = list.and_then(|list| serde_json::to_vec(&list).ok());
    }
    let layer = bytes.and_then(|bytes| parse(Origin::Managed, &path.to_string_lossy(), &bytes));
    layer.or_else(|| Some(doubtful(Origin::Managed, path, "is managed and can't be read")))
}

pub fn doubtful(origin: Origin, path: &Path, doubt: &str) -> Layer {
    let layer = Layer::new(origin, path.to_string_lossy(), Variables::new());
    Layer { doubt: Some(doubt.to_owned()), ..layer }
}

pub fn file_layer(origin: Origin, path: &Path) -> Option<Layer> {
    parse(origin, &path.to_string_lossy(), &read(path, MAX_SETTINGS_BYTES).ok()?)
}

pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > limit {
        return Err(io::ErrorKind::InvalidData.into());
    }
    fs::read(path)
}

/// `None` for what the client skips too: anything but one strict JSON object.
pub fn parse(origin: Origin, place: &str, bytes: &[u8]) -> Option<Layer> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let object: Object = serde_json::from_str(&text).ok()?;
    let env = object.get("env").and_then(|env| serde_json::from_str::<Object>(env.get()).ok());
    let env = env.into_iter().flatten().map(|(name, value)| (name, as_text(value)));
    let mut layer = Layer::new(origin, place, env.collect());
    let set =
        object.into_iter().filter(|(_, value)| !["false", "null", "\"\""].contains(&value.get()));
    layer.keys = set.map(|(key, _)| key).collect();
    Some(layer)
}

/// The client turns numbers, booleans and null into their text.
fn as_text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}
