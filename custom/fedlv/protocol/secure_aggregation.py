"""The arithmetic of secure aggregation (Bonawitz et al., CCS 2017), which sites and server share.

Shamir's secret sharing is here too, because the `cryptography` package has none.

An update becomes fixed-point words, and masks are added modulo the word size. So their sum is exact, and
does not depend on the masks or on the order of arrival.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedlv.histogram import quantiles_of
from fedlv.methods import method_for
from fedlv.settings import Settings
from fedlv.weights import Weights, is_statistic

# Batch-norm variances are few and can be large, so they take wider words than the weights.
WORDS: dict[str, np.dtype] = {"weights": np.dtype("<u4"), "statistics": np.dtype("<u8")}
_UNITS = 2.0**22  # to 1.0; a 32-bit word then holds ±512

SECRET_BYTES, SHARE_BYTES = 32, 33
_PRIME = 2**256 + 297  # the first above every secret


def is_masked(settings: Settings) -> bool:
    """Whether the study's updates are masked. Only several sites that train together can hide each other."""
    method = method_for(settings)
    can_hide = method.simultaneous and method.sends_weights and len(settings.sites) != 1
    return settings.aggregation == "masked" and can_hide


def threshold_for(settings: Settings, floors: Iterable[int]) -> int:
    """The fewest sites in a sum, and the shares that undo a mask: every site's floor, and a majority.

    Any two majorities of the study share a site, and it will not help to unmask one round over two sets.
    """
    return max(2, len(settings.sites) // 2 + 1, *floors)


def shares_histogram(settings: Settings) -> bool:
    """Whether the study needs a global histogram. If not, nothing of a site's grey levels leaves it."""
    return settings.matching != "none" or method_for(settings).shares_amplitude


def digest_of(weights: Weights) -> str:
    """Tells one set of weights from any other."""
    digest = hashlib.sha256()
    for name, values in sorted(weights.items()):
        digest.update(f"{name}{values.dtype}{values.shape}".encode() + values.tobytes())
    return digest.hexdigest()


def premise_of(weights: Weights, histogram: Sequence[float] | None, amplitude: object) -> str:
    """A digest of all that the server gives a site to train from. Masks cancel only where it is the same."""
    matching = json.dumps([histogram and quantiles_of(histogram), amplitude])
    return hashlib.sha256(f"{digest_of(weights)}{matching}".encode()).hexdigest()


def encode(change: Weights, share: float) -> Weights:
    """`share` times `change`, as words. A last word holds 1, so that a sum counts its parts."""
    words = {}
    for kind, dtype in WORDS.items():
        values = np.concatenate([*(change[name].ravel() for name in _names(change, kind)), np.zeros(1)])
        words[kind] = np.rint(values * (share * _UNITS)).astype(np.int64).astype(dtype)
        words[kind][-1] = 1
    return words


def decode(total: Weights, like: Weights, *, parts: int, share: float) -> Weights | None:
    """The mean change in a sum of `parts` updates that hold `share` together. None if a mask is left."""
    change = {}
    for kind, dtype in WORDS.items():
        if total[kind][-1] != parts:
            return None
        values = total[kind].view(f"<i{dtype.itemsize}") / (share * _UNITS)
        for name in _names(like, kind):
            change[name], values = (
                values[: like[name].size].reshape(like[name].shape),
                values[like[name].size :],
            )
    return change


def zero_words(like: Weights) -> Weights:
    """The empty sum of updates that are shaped `like` this."""
    return {
        kind: np.zeros(1 + sum(like[name].size for name in _names(like, kind)), dtype)
        for kind, dtype in WORDS.items()
    }


def add_mask(words: Weights, seed: bytes, *, subtract: bool = False) -> None:
    """Add the AES-256-CTR stream of `seed` to `words`, in place. A seed serves for one update only."""
    stream = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()
    for kind, dtype in WORDS.items():
        mask = np.frombuffer(stream.update(bytes(words[kind].nbytes)), dtype)
        (np.subtract if subtract else np.add)(words[kind], mask, out=words[kind])


def public_key(private: bytes) -> bytes:
    """Of an X25519 private key."""
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def agreed_key(private: bytes, public: bytes, purpose: str) -> bytes:
    """The 32 bytes that both owners of two key pairs, and nobody else, can work out for `purpose`."""
    shared = X25519PrivateKey.from_private_bytes(private).exchange(X25519PublicKey.from_public_bytes(public))
    return HKDF(SHA256(), 32, salt=None, info=f"fedlv {purpose}".encode()).derive(shared)


def pairwise_seed(private: bytes, public: bytes, number: int, premise: str) -> bytes:
    """The seed of two sites' mask, bound to the round and its `premise` (Pasquini et al., CCS 2022)."""
    return agreed_key(private, public, f"mask {number} {premise}")


def _names(weights: Weights, kind: str) -> list[str]:
    return sorted(name for name in weights if is_statistic(name) == (kind == "statistics"))


def split(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    """A share for each holder. Any `threshold` of them give the secret, and fewer say nothing about it."""
    coefficients = [*(secrets.randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(secret)]
    shares = []
    for point in range(1, holders + 1):
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares.append((value % _PRIME).to_bytes(SHARE_BYTES))
    return shares


def recover(shares: Mapping[int, bytes]) -> bytes:
    """The secret, from shares by their holder's place (from 0). Wrong or too few shares give noise."""
    factors = _lagrange_factors(tuple(place + 1 for place in shares))
    value = sum(
        factor * int.from_bytes(share) for factor, share in zip(factors, shares.values(), strict=True)
    )
    return (value % _PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]


@lru_cache(maxsize=1)  # a round recovers every secret from the same holders
def _lagrange_factors(points: tuple[int, ...]) -> list[int]:
    return [
        prod(other for other in points if other != point)
        * pow(prod(other - point for other in points if other != point), -1, _PRIME)
        % _PRIME
        for point in points
    ]
