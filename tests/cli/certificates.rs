//! Collectors with a certificate in X.509 version 1.

use crate::support::http::PROTOBUF;
use crate::support::protobuf::as_protobuf;
use crate::support::server::{Identity, Version1};
use crate::support::*;

#[test]
fn version_1_gets_every_check() {
    for (case, is_accepted) in Version1::CASES {
        for tls in rustls::ALL_VERSIONS {
            let identity = Identity::version_1(case, tls);
            for protocol in ["http/protobuf", "grpc"] {
                let collector = Server::secure_collector(&identity);
                let url = format!("https://localhost:{}", collector.port);
                let mut sandbox = Sandbox::exporting_to(&url, protocol);
                let file = sandbox.write("ca.pem", &identity.authority_pem);
                let launch = sandbox.set("NODE_EXTRA_CA_CERTS", file).hold(&[]);
                launch.connect().post(PROTOBUF, as_protobuf(&[request("sdk", 1.0)]));
                let run = launch.finish();
                assert_eq!(
                    (run.requests(), run.standing() == "complete", collector.received().len()),
                    (1, is_accepted, usize::from(is_accepted)),
                    "{case:?}, {tls:?}, {protocol}"
                );
            }
        }
    }
}
