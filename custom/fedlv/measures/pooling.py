"""Moved to model_means.py."""

from fedlv.measures.model_means import pool_models

__all__ = ["pool_models"]
