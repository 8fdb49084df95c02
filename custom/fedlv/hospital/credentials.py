"""A site's provisioned certificate, with which it signs its public key and checks its peers'."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

_PADDING = padding.PSS(padding.MGF1(SHA256()), padding.PSS.DIGEST_LENGTH)


@dataclass(frozen=True)
class Credentials:
    """`startup` is the kit's folder that holds client.key, client.crt and rootCA.pem."""

    startup: Path

    def sign(self, statement: bytes) -> tuple[bytes, bytes]:
        """The site's certificate, and its signature of `statement`."""
        key = load_pem_private_key((self.startup / "client.key").read_bytes(), password=None)
        assert isinstance(key, rsa.RSAPrivateKey)  # as NVFlare provisions it
        return self._certificate("client.crt").public_bytes(Encoding.DER), key.sign(
            statement, _PADDING, SHA256()
        )

    def vouches_for(self, site: str, statement: bytes, certificate: bytes, signature: bytes) -> bool:
        """Whether `site` signed `statement`, with a valid certificate in its own name from our root."""
        try:
            peer = x509.load_der_x509_certificate(certificate)
            peer.verify_directly_issued_by(self._certificate("rootCA.pem"))
            if not isinstance(key := peer.public_key(), rsa.RSAPublicKey):
                return False
            key.verify(signature, statement, _PADDING, SHA256())
        except (InvalidSignature, TypeError, ValueError):
            return False
        names = [each.value for each in peer.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
        return names == [site] and peer.not_valid_before_utc <= datetime.now(UTC) <= peer.not_valid_after_utc

    def _certificate(self, name: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate((self.startup / name).read_bytes())
