//! Rewrites an export for a collector that expects the other encoding.

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest as Export;
use prost::Message;

use super::{Encoding, body};

/// `None` if the export is in that encoding already, or can't be read.
pub fn recode(headers: &HeaderMap, body: &Bytes, wanted: Encoding) -> Option<(HeaderMap, Bytes)> {
    let plain = || body::plain(headers, body.clone()).ok();
    let recoded = match (body::is_json(headers), wanted) {
        (true, Encoding::Protobuf) => {
            serde_json::from_slice::<Export>(&plain()?).ok()?.encode_to_vec()
        }
        (false, Encoding::Json) => serde_json::to_vec(&Export::decode(plain()?).ok()?).ok()?,
        _ => return None,
    };
    let mut headers = headers.clone();
    headers.remove(CONTENT_ENCODING);
    headers.insert(CONTENT_TYPE, wanted.content_type());
    Some((headers, recoded.into()))
}
