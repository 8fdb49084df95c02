"""A site's certificate, with which it signs its public keys, and what it requires of its peers'."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from textwrap import wrap

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key
from pydantic import BaseModel

from fedlv.files import read_json, write_json
from fedlv.protocol.reports import Fault, SiteError

_PADDING = padding.PSS(padding.MGF1(SHA256()), padding.PSS.DIGEST_LENGTH)
_PINS_FILE = ".peers.json"  # in a state folder, where no study can have this name


def fingerprint(certificate: x509.Certificate) -> str:
    """160 bits of the SHA-256 of its public key, in groups that two people can read to each other."""
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return " ".join(wrap(hashlib.sha256(key).hexdigest()[:40].upper(), 4))


def name_in(certificate: x509.Certificate) -> str:
    """The party to which it was issued."""
    return "".join(_subject(certificate, x509.NameOID.COMMON_NAME))


class _Pins(BaseModel):
    """Fingerprints by site. Those `first_seen` in a study are kept by root: new kits for all end them."""

    approved: dict[str, str] = {}
    first_seen: dict[str, dict[str, str]] = {}


@dataclass(frozen=True)
class Credentials:
    """`startup` is the kit's folder of certificates. The peers' keys are pinned in the `state` folder."""

    startup: Path
    state: Path

    @property
    def certificate(self) -> x509.Certificate:
        """The site's own."""
        return self._read("client.crt")

    @property
    def server_name(self) -> str:
        """The name in the server's certificate, which `nvflare provision` makes just like a site's."""
        return str(read_json(self.startup / "fed_client.json")["servers"][0]["identity"])

    def sign(self, statement: bytes) -> tuple[bytes, bytes]:
        """The site's certificate, and its signature of `statement`."""
        key = load_pem_private_key((self.startup / "client.key").read_bytes(), password=None)
        assert isinstance(key, rsa.RSAPrivateKey)  # as NVFlare makes it
        return self.certificate.public_bytes(Encoding.DER), key.sign(statement, _PADDING, SHA256())

    def require_signed(self, site: str, statement: bytes, certificate: bytes, signature: bytes) -> None:
        """Refuse unless `site` signed `statement` with its pinned key. With none pinned, this one is."""
        try:
            peer = x509.load_der_x509_certificate(certificate)
            if not isinstance(key := peer.public_key(), rsa.RSAPublicKey):
                raise InvalidSignature
            key.verify(signature, statement, _PADDING, SHA256())
        except (InvalidSignature, ValueError):
            raise SiteError(Fault.BAD_KEY, f"The key given for {site} is not its own.") from None
        if problem := self.problem_with(site, peer):
            raise SiteError(Fault.BAD_KEY, f"The key given for {site} is not its own: {problem}.")
        if site == name_in(self.certificate):
            return
        if (pinned := self.pinned().get(site)) is None:
            pins = self._pins()
            pins.first_seen.setdefault(self._root_fingerprint(), {})[site] = fingerprint(peer)
            write_json(self.state / _PINS_FILE, pins.model_dump())
        elif pinned != fingerprint(peer):
            raise SiteError(
                Fault.BAD_KEY,
                f"The key given for {site} is {fingerprint(peer)}, but {pinned} is pinned. Ask {site} itself "
                f"whether it has a new key, and only then run 'fedlv approve' with --new-key {site}.",
            )

    def problem_with(self, site: str, certificate: x509.Certificate) -> str | None:
        """Why this is not a valid certificate of that hospital from our root, or None if it is."""
        try:
            certificate.verify_directly_issued_by(self._read("rootCA.pem"))
        except (InvalidSignature, TypeError, ValueError):
            return "its certificate is from another root"
        if name_in(certificate) != site:
            return "its certificate has another name"
        roles = _subject(certificate, x509.NameOID.UNSTRUCTURED_NAME)
        if site == self.server_name or roles not in ([], ["client"]):
            return "its certificate is the server's or an admin's"
        valid = certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc
        return None if valid else "its certificate has expired"

    def pinned(self) -> dict[str, str]:
        """The fingerprint that each known peer's key must have."""
        pins = self._pins()
        return pins.first_seen.get(self._root_fingerprint(), {}) | pins.approved

    def pin(self, fingerprints: Mapping[str, str]) -> None:
        """Replace these sites' pins."""
        pins = self._pins()
        pins.approved |= fingerprints
        write_json(self.state / _PINS_FILE, pins.model_dump())

    def _pins(self) -> _Pins:
        path = self.state / _PINS_FILE
        return _Pins.model_validate(read_json(path) if path.exists() else {})

    def _root_fingerprint(self) -> str:
        return fingerprint(self._read("rootCA.pem"))

    def _read(self, name: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate((self.startup / name).read_bytes())


def _subject(certificate: x509.Certificate, field: x509.ObjectIdentifier) -> list[str]:
    return [str(each.value) for each in certificate.subject.get_attributes_for_oid(field)]
