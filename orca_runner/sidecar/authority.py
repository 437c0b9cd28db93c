"""The run's own certificate authority. Its key exists only in the memory of `orca` and of the sidecar."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from orca_runner.sidecar.hosts import address_in
from orca_runner.syscalls import memory_file

if TYPE_CHECKING:
    import ssl

# Longer than any session; the key is gone with the run.
_LIFETIME = timedelta(days=30)
_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "orca sandbox authority")])
_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


def new_authority() -> tuple[str, str]:
    """The certificate and the private key, in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _draft(_NAME, key, "key_cert_sign", "crl_sign")
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key, hashes.SHA256())
    )
    return certificate.public_bytes(serialization.Encoding.PEM).decode(), _pem(key).decode()


def java_truststore(bundle: str) -> bytes:
    """The certificates of a PEM bundle, as Java reads them."""
    from cryptography.hazmat.primitives.serialization import pkcs12

    certificates = x509.load_pem_x509_certificates(bundle.encode())
    entries = [pkcs12.PKCS12Certificate(each, b"%d" % number) for number, each in enumerate(certificates)]
    return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())


def server_context(authority_pem: str, host: str) -> ssl.SSLContext:
    """A TLS server that is `host` to whoever trusts the authority."""
    import ssl

    signer = serialization.load_pem_private_key(authority_pem.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key, address = ec.generate_private_key(ec.SECP256R1()), address_in(host)
    name = x509.IPAddress(address) if address else x509.DNSName(host)
    # A common name has at most 64 characters, and clients go by the alternative name.
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, host[-64:])])
    certificate = (
        _draft(subject, key, "digital_signature")
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # HTTP/2 is for the clients that speak nothing else.
    context.set_alpn_protocols(["http/1.1", "h2"])
    # `ssl` reads keys only from files.
    with memory_file(certificate.public_bytes(serialization.Encoding.PEM) + _pem(key)) as chain:
        context.load_cert_chain(f"/proc/self/fd/{chain}")
    return context


def _draft(subject: x509.Name, key: ec.EllipticCurvePrivateKey, *usages: str) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_NAME)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.KeyUsage(**{usage: usage in usages for usage in _USAGES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
