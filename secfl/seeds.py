"""Seeds for splits, initial weights and shuffling. Masks and noise never come from here."""

import hashlib
import json


def derive_seed(seed: int, *labels: object) -> int:
    """A seed that depends on `seed` and the JSON `labels` alone, not on what ran before."""
    digest = hashlib.sha256(json.dumps([seed, *labels]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1
