"""The sites' certificates, which a job carries so that each hospital can check and pin its peers' keys."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from fedlv.errors import UserError
from fedlv.files import write_bytes
from fedlv.hospital.credentials import name_in

Certificates = dict[str, x509.Certificate]  # by the party's name
_FILE = "certificates.pem"  # in a job's folder


def find_certificates(folder: Path, sites: Iterable[str]) -> Certificates:
    """Each site's newest in `folder`: from `nvflare cert approve`'s signed zips, or from provisioned kits."""
    found = sorted(_all_in(folder), key=lambda certificate: certificate.not_valid_before_utc)
    newest = {name_in(certificate): certificate for certificate in found}
    if not (sites := list(sites)):
        raise UserError("--certificates needs the study's sites. Add --set sites=A,B.")
    if missing := [site for site in sites if site not in newest]:
        raise UserError(
            f"{folder} has no certificate of {', '.join(missing)}. Give the folder that holds each site's "
            "NAME.signed.zip, and spell the sites as they are named there."
        )
    return {site: newest[site] for site in sites}


def stage_certificates(certificates: Certificates, job: Path) -> None:
    """Put them in a job's folder, in place of any earlier ones."""
    (job / _FILE).unlink(missing_ok=True)
    if certificates:
        write_bytes(job / _FILE, b"".join(each.public_bytes(Encoding.PEM) for each in certificates.values()))


def staged_certificates(job: Path) -> Certificates:
    """Those in a job's folder, if it has any."""
    path = job / _FILE
    return {name_in(each): each for each in _parse(path.read_bytes(), path)} if path.exists() else {}


def _all_in(folder: Path) -> Iterator[x509.Certificate]:
    for path in folder.rglob("*.crt"):
        yield from _parse(path.read_bytes(), path)
    for path in folder.rglob("*.signed.zip"):
        try:
            with ZipFile(path) as archive:
                contents = [archive.read(name) for name in archive.namelist() if name.endswith(".crt")]
        except BadZipFile:
            raise UserError(f"{path} is damaged. Approve its request again.") from None
        for content in contents:
            yield from _parse(content, path)


def _parse(content: bytes, source: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(content)
    except ValueError:
        raise UserError(f"{source} holds no readable certificate. Get a new copy.") from None
