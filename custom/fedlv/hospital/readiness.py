"""What an approved site tells the coordinator before a study. It fixes no split, and changes no study."""

from cryptography import x509

from fedlv import __version__
from fedlv.data.checks import require_sound
from fedlv.data.site import Site
from fedlv.data.splits import split_subjects
from fedlv.hospital.enrolment import require_enough_subjects
from fedlv.hospital.state import SitePlace
from fedlv.protocol.faults import Fault
from fedlv.protocol.reports import ReadinessReport
from fedlv.settings import Settings


def check_data(site: Site, settings: Settings) -> None:
    """Raise whatever the site's data would raise at the start of a new study."""
    require_sound(site)
    require_enough_subjects(site, split_subjects(site.rows, settings.split_seed))


def readiness(place: SitePlace, data_fault: Fault | None) -> ReadinessReport:
    """The site's release, its certificate's last day, and the code for whatever is wrong with its data."""
    certificate = place.startup and x509.load_pem_x509_certificate(
        (place.startup / "client.crt").read_bytes()
    )
    expires = certificate.not_valid_after_utc.date() if certificate else None
    return ReadinessReport(release=__version__, certificate_expires=expires, data_fault=data_fault)
