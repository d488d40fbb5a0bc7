//! Which servers the relay trusts: those that the client would.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::Collector;

pub fn client_config(collector: &Collector) -> Result<ClientConfig, rustls::Error> {
    // Like the client, pass over a file that can't be read.
    let files = collector.authorities.iter().flat_map(CertificateDer::pem_file_iter);
    let mut authorities: Vec<CertificateDer> =
        files.flat_map(|f| f.map_while(Result::ok)).collect();
    let mut roots = RootCertStore::empty();
    if collector.trusts_public {
        roots.roots = webpki_roots::TLS_SERVER_ROOTS.to_vec();
        if [Some(&collector.url), collector.proxy.as_ref()].iter().flatten().any(is_https) {
            authorities.extend(rustls_native_certs::load_native_certs().certs);
        }
    }
    roots.add_parsable_certificates(authorities.iter().cloned());

    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and is far smaller")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let chains = chains.build().map_err(|error| rustls::Error::General(error.to_string()))?;
    let verifier = Arc::new(Verifier { chains, authorities });
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions()?.dangerous();
    Ok(builder.with_custom_certificate_verifier(verifier).with_no_client_auth())
}

fn is_https(url: &&String) -> bool {
    url.starts_with("https:")
}

/// The standard checks, with one case more: a server that presents the very certificate that the
/// user trusts. `openssl req -x509` marks such a certificate as an authority, which the client
/// accepts from a server and webpki does not.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    authorities: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // webpki has checked the dates by the time that it raises this objection.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(objection)))
                if objection.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
                    && self.authorities.contains(certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
