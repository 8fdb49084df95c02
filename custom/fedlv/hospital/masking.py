"""A site's side of secure aggregation (Bonawitz et al., CCS 2017). docs/privacy.md has the threat model."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from pydantic import BaseModel, ConfigDict

from fedlv.files import write_bytes
from fedlv.hospital.credentials import Credentials
from fedlv.protocol.orders import HISTOGRAM_ROUND, ConfirmOrder, SharesOrder, UnmaskOrder
from fedlv.protocol.reports import (
    NONCE_BYTES,
    ConfirmReport,
    Fault,
    KeyReport,
    SharesReport,
    SiteError,
    UnmaskReport,
)
from fedlv.protocol.secure_aggregation import (
    SECRET_BYTES,
    SHARE_BYTES,
    add_mask,
    agreed_key,
    encode,
    pairwise_seed,
    public_key,
    split,
    threshold_for,
)
from fedlv.settings import Settings
from fedlv.weights import Weights


class _Stored(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")


class _Deal(_Stored):
    """From a deal to the unmasking. Under one set of keys the numbers only rise, so a deal serves once."""

    number: int
    members: list[str] = []  # none until it is dealt
    mask_key: bytes = b""  # this and the seed are wiped once they have masked an update
    seed: bytes = b""
    premise: str = ""
    held: dict[str, bytes] = {}  # for each member: a share of its mask key, then one of its seed
    confirmed: list[str] = []


class _Secrets(_Stored):
    """On disk, because a task may run in a fresh process. The first two outlast every restart."""

    released: dict[int, str] = {}  # by round: a digest of the sites over which it was unmasked
    trained_from: dict[int, str] = {}  # by round: a digest of the state that the site carried into it
    channel_key: bytes = b""
    confirming_key: bytes = b""
    keys: dict[str, KeyReport] = {}  # of the peers and of this site
    round: _Deal = _Deal(number=-1)


class Masker:
    """`credentials` is None only in a simulation, which has no certificates. `floor` is the site's limit."""

    def __init__(
        self, name: str, path: Path, settings: Settings, credentials: Credentials | None, *, floor: int
    ) -> None:
        self._name, self._path, self._settings = name, path, settings
        self._credentials, self._floor = credentials, floor

    def advertise(self, number: int, weight: float) -> KeyReport:
        """New keys for the rounds from `number` on, signed together with this site's weight and floor."""
        with self._secrets() as kept:
            kept.channel_key, kept.confirming_key, kept.round = _secret(), _secret(), _Deal(number=number)
            confirming = Ed25519PrivateKey.from_private_bytes(kept.confirming_key).public_key()
            report = KeyReport(
                key=public_key(kept.channel_key),
                confirming_key=confirming.public_bytes_raw(),
                weight=weight,
                floor=self._floor,
            )
            if self._credentials:
                certificate, signature = self._credentials.sign(self._statement(self._name, report, number))
                report = report.model_copy(update={"certificate": certificate, "signature": signature})
            kept.keys = {self._name: report}
        return report

    def share(self, order: SharesOrder) -> SharesReport:
        """Check the peers' keys, and deal the first round's shares."""
        with self._secrets() as kept:
            _require(not kept.round.members, "The server asked for a second deal under the same keys.")
            _require(order.keys.get(self._name) == kept.keys.get(self._name, ...), "Our key was replaced.")
            for site, peer in order.keys.items():
                _require(site in self._settings.sites, f"{site} is no site of this study.")
                if self._credentials:
                    statement = self._statement(site, peer, kept.round.number)
                    self._credentials.require_signed(site, statement, peer.certificate, peer.signature)
            kept.keys = order.keys
            return self._deal(kept, kept.round.number, sorted(order.keys))

    def mask(
        self, change: Weights, number: int, dealt: Mapping[str, SharesReport], premise: str, state: str
    ) -> Weights:
        """Round `number`'s `change`, weighted, under this site's mask and one for each peer.

        `premise` and `state` are digests of what it was made from: the server's part, and the site's own.
        """
        with self._secrets() as kept:
            now = kept.round
            _require(bool(now.seed), "The server asked for a second update under the same masks.")
            _require(number == now.number, f"The masks are for round {now.number}, not {number}.")
            _require(sorted(dealt) == now.members, "The server did not pass on every site's shares.")
            # Two sums in which only this site trained otherwise would differ by its work alone.
            repeated = kept.trained_from.setdefault(number, state) == state
            _require(repeated, f"The server asked for round {number} again, from another state.")
            now.held = {site: self._open(kept, site, deal) for site, deal in dealt.items()}
            now.premise = premise
            total = sum(kept.keys[site].weight for site in now.members)
            words = encode(change, kept.keys[self._name].weight / total)
            add_mask(words, now.seed)
            for site in set(now.members) - {self._name}:
                seed = pairwise_seed(now.mask_key, dealt[site].mask_key, number, now.premise)
                add_mask(words, seed, subtract=site < self._name)
            now.mask_key, now.seed = b"", b""
        return words

    def confirm(self, order: ConfirmOrder) -> ConfirmReport:
        """The consistency check. A site signs one list a round, so only one can have a majority."""
        with self._secrets() as kept:
            kept.round.confirmed = self._summed(kept, order.sites)
            key = Ed25519PrivateKey.from_private_bytes(kept.confirming_key)
            return ConfirmReport(signature=key.sign(_confirmation(kept, kept.round.confirmed)))

    def unmask(self, order: UnmaskOrder) -> UnmaskReport:
        """For each member one share, never both: of its seed if it is in the sum, and else of its mask key.

        None at all for a sum that too few confirmed, or for a round that was once summed over other sites:
        the server could subtract the two. The shares for the next round are dealt in any case.
        """
        with self._secrets() as kept:
            now, summed, released = kept.round, self._summed(kept, order.sites), None
            signers = [site for site in summed if _confirms(kept, site, summed, order.confirmations)]
            # A sum of all needs no confirming, since it releases no mask key.
            agreed = summed == now.members or len(signers) >= self._threshold(kept, now.members)
            if agreed and kept.released.setdefault(now.number, _digest(summed)) == _digest(summed):
                parts = {True: slice(SHARE_BYTES, None), False: slice(SHARE_BYTES)}
                released = [now.held[site][parts[site in summed]] for site in now.members]
            dealt = self._deal(kept, now.number + 1, summed)
            if now.number == HISTOGRAM_ROUND:  # its keys weight the sites otherwise, so they mask no update
                kept.round.mask_key, kept.round.seed = b"", b""
            return UnmaskReport(shares=released, dealt=dealt)

    def _summed(self, kept: _Secrets, sites: Sequence[str]) -> list[str]:
        now, summed = kept.round, sorted(set(sites))
        _require(bool(now.held) and self._name in summed and set(summed) <= set(now.members), "No such sum.")
        _require(now.confirmed in ([], summed), "The server gave two lists of the sites in one sum.")
        return summed

    def _deal(self, kept: _Secrets, number: int, members: list[str]) -> SharesReport:
        """New secrets for one round among `members`, and each member's shares of them, sealed for it."""
        if len(members) < (threshold := self._threshold(kept, members)):
            raise SiteError(Fault.TOO_FEW_SITES, f"A sum needs {threshold} sites, but has {len(members)}.")
        now = kept.round = _Deal(number=number, members=members, mask_key=_secret(), seed=_secret())
        public, sealed = public_key(now.mask_key), []
        shares = (split(secret, len(members), threshold) for secret in (now.mask_key, now.seed))
        for site, of_key, of_seed in zip(members, *shares, strict=True):
            nonce, context = secrets.token_bytes(NONCE_BYTES), _about(kept, self._name, site, public.hex())
            sealed.append(nonce + _channel(kept, site).encrypt(nonce, of_key + of_seed, context))
        return SharesReport(mask_key=public, sealed=sealed)

    def _open(self, kept: _Secrets, site: str, deal: SharesReport) -> bytes:
        """The seal also proves that `site` chose this mask key, for this round and these members."""
        sealed, context = deal.sealed[0], _about(kept, site, self._name, deal.mask_key.hex())
        try:
            return _channel(kept, site).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], context)
        except InvalidTag:
            raise SiteError(
                Fault.BAD_KEY, f"The mask key or shares given for {site} are not its own for this round."
            ) from None

    def _threshold(self, kept: _Secrets, members: Sequence[str]) -> int:
        return threshold_for(self._settings, [kept.keys[site].floor for site in members])

    def _statement(self, site: str, report: KeyReport, number: int) -> bytes:
        signed = report.model_dump(mode="json", exclude={"certificate", "signature"})
        return json.dumps(["fedlv key", site, number, signed, self._settings.identity()]).encode()

    @contextmanager
    def _secrets(self) -> Iterator[_Secrets]:
        """Stored before anything that depends on them is sent."""
        kept = _Secrets.model_validate_json(self._path.read_bytes()) if self._path.exists() else _Secrets()
        yield kept
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        write_bytes(self._path, kept.model_dump_json().encode())


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise SiteError(Fault.BAD_KEY, f"{problem} Nothing was sent. Tell the consortium's coordinator.")


def _secret() -> bytes:
    return secrets.token_bytes(SECRET_BYTES)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _channel(kept: _Secrets, site: str) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(agreed_key(kept.channel_key, kept.keys[site].key, "channel"))


def _about(kept: _Secrets, *words: object) -> bytes:
    """`words`, bound to the round, to its members and to their keys."""
    members = [(site, kept.keys[site].key.hex()) for site in kept.round.members]
    return json.dumps([kept.round.number, members, *words]).encode()


def _confirmation(kept: _Secrets, summed: list[str]) -> bytes:
    return _about(kept, "fedlv sum", kept.round.premise, summed)


def _confirms(kept: _Secrets, site: str, summed: list[str], signatures: Mapping[str, bytes]) -> bool:
    if site not in signatures:
        return False
    try:
        key = Ed25519PublicKey.from_public_bytes(kept.keys[site].confirming_key)
        key.verify(signatures[site], _confirmation(kept, summed))
    except InvalidSignature:
        return False
    return True
