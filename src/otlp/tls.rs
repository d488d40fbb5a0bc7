//! Which servers the relay trusts: those that the client would.

use std::ffi::OsString;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm};
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore};
use webpki::{EndEntityCert, anchor_from_trusted_cert};

/// The first field of a certificate, in DER. Version 1 lacks it.
const VERSION_3: [u8; 5] = [0xa0, 3, 0x02, 1, 2];

pub fn client_config(pem_files: &[OsString], trusts_public: bool) -> Result<ClientConfig, Error> {
    // Like the client, pass over a file that can't be read.
    let files = pem_files.iter().flat_map(CertificateDer::pem_file_iter);
    let mut authorities = Vec::from_iter(files.flat_map(|file| file.map_while(Result::ok)));
    let mut roots = RootCertStore::empty();
    if trusts_public {
        roots.roots = webpki_roots::TLS_SERVER_ROOTS.to_vec();
        authorities.extend(rustls_native_certs::load_native_certs().certs);
    }
    roots.add_parsable_certificates(authorities.iter().cloned());

    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and is far smaller")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Arc::new(Verifier { roots, authorities, algorithms });
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions()?.dangerous();
    Ok(builder.with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// The standard checks, with three cases more that `openssl` makes and the client accepts: a
/// certificate that is the very authority that the user trusts, one that has its name only in the
/// subject, and one in X.509 version 1.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    authorities: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = Leaf::new(certificate)?;
        let parsed = ParsedCertificate::try_from(&leaf.certificate)?;
        let (mut roots, mut chain) = (self.roots.clone(), chain.to_vec());
        if is_named_by_subject(&leaf.certificate, name) {
            // The client takes no common name from an authority that is limited to some names.
            let is_unlimited = |anchor: &TrustAnchor| anchor.name_constraints.is_none();
            roots.roots.retain(is_unlimited);
            chain.retain(|link| anchor_from_trusted_cert(link).as_ref().is_ok_and(is_unlimited));
        } else {
            verify_server_name(&parsed, name)?;
        }
        let all: Vec<_> = self.algorithms.all.iter().map(|each| AsSigned(*each, &leaf)).collect();
        let all: Vec<_> = all.iter().map(|each| each as _).collect();
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, &chain, now, &all) {
            // webpki has checked the dates by the time that it raises this objection.
            Err(Error::InvalidCertificate(CertificateError::Other(other)))
                if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
                    && self.authorities.contains(certificate) => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Leaf::new(certificate)?;
        verify_tls12_signature(message, &leaf.certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Leaf::new(certificate)?;
        verify_tls13_signature(message, &leaf.certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The server's certificate in version 3, the only one that webpki reads. Version 1 is the same
/// without extensions, so it needs only the label, and then gets every check.
#[derive(Debug)]
struct Leaf {
    certificate: CertificateDer<'static>,
    body: Vec<u8>,
    /// The body as the issuer signed it.
    signed: Vec<u8>,
}

impl Leaf {
    fn new(certificate: &[u8]) -> Result<Self, CertificateError> {
        let mut parts = split_sequence(certificate)?;
        let body = parts.first_mut().ok_or(CertificateError::BadEncoding)?;
        let signed = body.clone();
        let mut fields = split_sequence(body)?;
        if fields.first().is_some_and(|field| field[0] != VERSION_3[0]) {
            fields.insert(0, VERSION_3.into());
            *body = join_sequence(&fields);
        }
        Ok(Self { body: body.clone(), signed, certificate: join_sequence(&parts).into() })
    }
}

fn split_sequence(der: &[u8]) -> Result<Vec<Vec<u8>>, CertificateError> {
    yasna::parse_der(der, |sequence| sequence.collect_sequence_of(|item| item.read_der()))
        .map_err(|_| CertificateError::BadEncoding)
}

fn join_sequence(items: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|der| der.write_sequence(|list| list.next().write_der(&items.concat())))
}

/// An algorithm that checks the leaf's signature against the body without our label.
#[derive(Debug)]
struct AsSigned<'a>(&'a dyn SignatureVerificationAlgorithm, &'a Leaf);

impl SignatureVerificationAlgorithm for AsSigned<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        body: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let Self(algorithm, leaf) = self;
        let signed = if body == leaf.body { &leaf.signed } else { body };
        algorithm.verify_signature(key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}

/// The common name counts only for a host name, and only if the certificate lists no others.
fn is_named_by_subject(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    let ServerName::DnsName(host) = name else { return false };
    let Ok(certificate) = EndEntityCert::try_from(certificate) else { return false };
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
