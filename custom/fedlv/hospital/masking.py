"""A site's side of secure aggregation (Bonawitz et al., CCS 2017). docs/privacy.md has the threat model."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from pydantic import BaseModel, ConfigDict

from fedlv.checkpoint import Weights
from fedlv.files import write_bytes
from fedlv.hospital.credentials import Credentials
from fedlv.protocol.faults import Fault, SiteError
from fedlv.protocol.masks import add_mask, agreed_key, encode, public_key, threshold_for
from fedlv.protocol.orders import SharesOrder, TrainingOrder, UnmaskOrder
from fedlv.protocol.reports import NONCE_BYTES, KeyReport, SharesReport, UnmaskReport
from fedlv.protocol.secret_sharing import SECRET_BYTES, SHARE_BYTES, split
from fedlv.settings import Settings


class _Secrets(BaseModel):
    """On disk, because a task may run in a fresh process. All but `summed` are replaced at each start."""

    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    # By the digest of each round that was unmasked here: the digest of the sites in its sum.
    summed: dict[str, str] = {}
    channel_key: bytes = b""
    peers: dict[str, KeyReport] = {}  # this site too
    members: list[str] = []  # of the coming round
    mask_key: bytes = b""  # this and the seed are wiped once they have masked an update
    seed: bytes = b""
    masked_round: str = ""  # a digest of its number and of the weights that it began with
    held: dict[str, bytes] = {}  # for each member: a share of its mask key, then one of its seed


class Masker:
    """`credentials` is None only in a simulation, which has no certificates. `floor` is the site's limit."""

    def __init__(
        self, name: str, path: Path, settings: Settings, credentials: Credentials | None, *, floor: int
    ) -> None:
        self._name, self._path, self._settings = name, path, settings
        self._credentials, self._floor = credentials, floor

    def advertise(self, weight: float) -> KeyReport:
        """A new key for the channels to the peers, signed together with this site's weight and floor."""
        with self._secrets() as kept:
            kept.channel_key, kept.members, kept.held = secrets.token_bytes(SECRET_BYTES), [], {}
            report = KeyReport(key=public_key(kept.channel_key), weight=weight, floor=self._floor)
            if self._credentials:
                certificate, signature = self._credentials.sign(self._statement(self._name, report))
                report = report.model_copy(update={"certificate": certificate, "signature": signature})
            kept.peers = {self._name: report}
        return report

    def share(self, order: SharesOrder) -> SharesReport:
        """Check the peers' keys, and deal the first round's shares."""
        with self._secrets() as kept:
            for site, peer in order.keys.items():
                signed = not self._credentials or self._credentials.vouches_for(
                    site, self._statement(site, peer), peer.certificate, peer.signature
                )
                _require(signed and site in self._settings.sites, f"The key given for {site} is not its own.")
            _require(order.keys.get(self._name) == kept.peers.get(self._name, ...), "Our key was replaced.")
            kept.peers = order.keys
            return self._deal(kept, sorted(order.keys))

    def mask(self, order: TrainingOrder, weights: Weights, change: Weights) -> Weights:
        """The `change` to `weights`, weighted, under this site's own mask and one for each peer."""
        with self._secrets() as kept:
            _require(bool(kept.seed), "The server asked for a second update under the same masks.")
            _require(sorted(order.dealt) == kept.members, "The server did not pass on every site's shares.")
            kept.held = {
                site: self._open(kept, site, dealt.mask_key, dealt.sealed[0])
                for site, dealt in order.dealt.items()
            }
            total = sum(kept.peers[site].weight for site in kept.members)
            words = encode(change, kept.peers[self._name].weight / total)
            add_mask(words, kept.seed)
            for site in set(kept.members) - {self._name}:
                seed = agreed_key(kept.mask_key, order.dealt[site].mask_key, "mask")
                add_mask(words, seed, subtract=site < self._name)
            kept.mask_key, kept.seed = b"", b""
            kept.masked_round = _digest(
                b"%d" % order.round, *(weights[name].tobytes() for name in sorted(weights))
            )
        return words

    def unmask(self, order: UnmaskOrder) -> UnmaskReport:
        """For each member one share, never both: of its seed if it is in the sum, and else of its mask key.

        None at all for a sum of too few, or for a round that was once summed over other sites: the server
        could subtract the two. The shares for the next round are dealt in any case.
        """
        with self._secrets() as kept:
            summed, released = sorted(set(order.sites)), None
            _require(
                bool(kept.held) and self._name in summed and set(summed) <= set(kept.members), "No such sum."
            )
            sites = _digest(json.dumps(summed).encode())
            if (
                len(summed) >= self._threshold(kept)
                and kept.summed.setdefault(kept.masked_round, sites) == sites
            ):
                parts = {True: slice(SHARE_BYTES, None), False: slice(SHARE_BYTES)}
                released = [kept.held[site][parts[site in summed]] for site in kept.members]
            return UnmaskReport(shares=released, dealt=self._deal(kept, summed))

    def _deal(self, kept: _Secrets, members: Sequence[str]) -> SharesReport:
        """New secrets for one round among `members`, and each member's shares of them, sealed for it."""
        kept.members, kept.held = list(members), {}
        if len(members) < (threshold := self._threshold(kept)):
            raise SiteError(Fault.TOO_FEW_SITES, f"A sum needs {threshold} sites, but has {len(members)}.")
        kept.mask_key, kept.seed = secrets.token_bytes(SECRET_BYTES), secrets.token_bytes(SECRET_BYTES)
        public, sealed = public_key(kept.mask_key), []
        shares = (split(secret, len(members), threshold) for secret in (kept.mask_key, kept.seed))
        for site, of_key, of_seed in zip(members, *shares, strict=True):
            nonce, context = secrets.token_bytes(NONCE_BYTES), _context(self._name, site, public, members)
            sealed.append(nonce + _channel(kept, site).encrypt(nonce, of_key + of_seed, context))
        return SharesReport(mask_key=public, sealed=sealed)

    def _open(self, kept: _Secrets, site: str, mask_key: bytes, sealed: bytes) -> bytes:
        """The seal also proves that `site` chose this mask key, for these members."""
        context = _context(site, self._name, mask_key, kept.members)
        try:
            return _channel(kept, site).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], context)
        except InvalidTag:
            raise SiteError(
                Fault.BAD_KEY, f"The mask key or shares given for {site} are not its own."
            ) from None

    def _threshold(self, kept: _Secrets) -> int:
        return threshold_for(self._settings, [kept.peers[site].floor for site in kept.members])

    def _statement(self, site: str, report: KeyReport) -> bytes:
        study = self._settings.identity()
        return json.dumps(["fedlv key", site, report.key.hex(), report.weight, report.floor, study]).encode()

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


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _channel(kept: _Secrets, site: str) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(agreed_key(kept.channel_key, kept.peers[site].key, "channel"))


def _context(sender: str, receiver: str, mask_key: bytes, members: Sequence[str]) -> bytes:
    return json.dumps([sender, receiver, mask_key.hex(), members]).encode()
