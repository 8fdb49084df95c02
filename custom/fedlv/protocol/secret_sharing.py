"""Shamir's secret sharing of 32-byte secrets. The `cryptography` package has none."""

import secrets
from collections.abc import Mapping
from functools import lru_cache
from math import prod

SECRET_BYTES, SHARE_BYTES = 32, 33
_PRIME = 2**256 + 297  # the first above every secret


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
