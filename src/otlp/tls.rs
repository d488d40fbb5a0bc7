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
use webpki::EndEntityCert;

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

/// The standard checks, with two cases more that `openssl req -x509` makes and the client accepts:
/// a server that presents the very authority that the user trusts, and one that has its name only
/// in the subject.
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
        let verdict = self.chains.verify_server_cert(certificate, intermediates, name, ocsp, now);
        let Err(rustls::Error::InvalidCertificate(objection)) = &verdict else { return verdict };
        let only_name_is_open = match objection {
            // The name is checked last.
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                true
            }
            // webpki has checked the dates by the time that it raises this objection.
            CertificateError::Other(other) => {
                other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
                    && self.authorities.contains(certificate)
            }
            _ => false,
        };
        if !only_name_is_open {
            return verdict;
        }
        if !is_named_by_subject(certificate, name) {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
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

/// The common name counts only for a host name, and only if the certificate lists no others.
fn is_named_by_subject(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    let (ServerName::DnsName(host), Ok(certificate)) = (name, EndEntityCert::try_from(certificate))
    else {
        return false;
    };
    let Some(common) = common_name(certificate.subject()) else { return false };
    let host = host.as_ref();
    let is_match = match (common.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => {
            parent.contains('.') && domain.eq_ignore_ascii_case(parent.as_bytes())
        }
        _ => common.eq_ignore_ascii_case(host.as_bytes()),
    };
    is_match && certificate.valid_dns_names().next().is_none()
}

/// In DER, a subject is a row of `SET { SEQUENCE { OID, text } }`, and 2.5.4.3 is the common name.
fn common_name(mut subject: &[u8]) -> Option<&[u8]> {
    while let [0x31, length @ ..0x80, rest @ ..] = subject {
        let (part, rest) = rest.split_at_checked(usize::from(*length))?;
        if let [0x30, _, 0x06, 3, 0x55, 4, 3, _, _, text @ ..] = part {
            return Some(text);
        }
        subject = rest;
    }
    None
}
