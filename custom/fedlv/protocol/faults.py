"""The fixed words in which a site says that something went wrong."""

from enum import StrEnum

from fedlv.errors import UserError


class Fault(StrEnum):
    """All that the server learns of a failure. docs/deployment.md gives each one's remedy."""

    OTHER_PROTOCOL = "other_protocol"
    BAD_CONFIGURATION = "bad_configuration"
    BAD_DATA = "bad_data"
    TOO_FEW_SUBJECTS = "too_few_subjects"
    TOO_FEW_STEPS = "too_few_steps"
    TOO_FEW_SITES = "too_few_sites"
    NOT_APPROVED = "not_approved"
    BEYOND_APPROVAL = "beyond_approval"
    BAD_KEY = "bad_key"
    DATA_CHANGED = "data_changed"
    SETTINGS_CHANGED = "settings_changed"
    MIS_SPLIT = "mis_split"
    STATE_LOST = "state_lost"
    SIMULATION_ONLY = "simulation_only"
    DIVERGED = "diverged"
    DISK_FULL = "disk_full"
    OUT_OF_MEMORY = "out_of_memory"
    ABORTED = "aborted"
    INTERNAL_ERROR = "internal_error"


class SiteError(UserError):
    """The message stays at the site; only `fault` goes to the server."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault
