"""What an approved site tells the coordinator before a study. It fixes no split, and changes no study."""

from fedlv import __version__
from fedlv.hospital.state import SitePlace
from fedlv.protocol.faults import Fault
from fedlv.protocol.reports import ReadinessReport


def readiness(place: SitePlace, data_fault: Fault | None) -> ReadinessReport:
    """The site's release, its certificate's last day, and the code for whatever is wrong with its data."""
    expires = place.credentials.certificate.not_valid_after_utc.date() if place.credentials else None
    return ReadinessReport(release=__version__, certificate_expires=expires, data_fault=data_fault)
