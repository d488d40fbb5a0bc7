//! Posts exports to a receiver of ours, for `meter demo` and `meter doctor`.

use anyhow::{Result, ensure};
use http_body_util::Full;
use hyper::Request;
use hyper::header::CONTENT_TYPE;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

pub fn post_json<'a>(url: &str, bodies: impl Iterator<Item = &'a str>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let client = Client::builder(TokioExecutor::new()).build_http::<Full<bytes::Bytes>>();
        for body in bodies {
            let request = Request::post(url).header(CONTENT_TYPE, "application/json");
            let status = client.request(request.body(body.to_owned().into())?).await?.status();
            ensure!(status.is_success(), "the receiver answered {status}");
        }
        Ok(())
    })
}
