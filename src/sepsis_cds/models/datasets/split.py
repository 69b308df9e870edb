"""The split of stays into train, validation and test, fixed by their names."""

import hashlib
from typing import Literal

Split = Literal["train", "validation", "test"]


def split_of(stay: str) -> Split:
    bucket = int(hashlib.sha256(stay.encode()).hexdigest(), 16) % 100
    return "test" if bucket < 15 else "validation" if bucket < 30 else "train"
