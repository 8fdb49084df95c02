"""Which of a site's subjects went into a model. Their scores must never pass for test scores."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Role = Literal["train", "validation", "unknown", "test", "unseen", "unchecked"]
ROLES: dict[Role, str] = {
    "train": "trained the model",
    "validation": "served to validate the model",
    "unknown": "may have trained or validated the model",
    "test": "served only to test the model",
    "unseen": "did not go into the model",
    "unchecked": "could not be checked, because the records of who trained the model are not here",
}
UNSEEN: tuple[Role, ...] = ("test", "unseen")


@dataclass(frozen=True)
class Exposure:
    """What each subject of a site was to a model."""

    roles: Mapping[str, Role]

    @property
    def seen(self) -> bool:
        """Whether any subject went into the model, or may have."""
        return any(role not in (*UNSEEN, "unchecked") for role in self.roles.values())

    def __str__(self) -> str:
        counts = Counter(self.roles.values())
        parts = [f"{counts[role]} {meaning}" for role, meaning in ROLES.items() if counts[role]]
        return f"Of the site's {len(self.roles)} subjects, {'; '.join(parts)}."
