"""The editor's server. Only a request with the token, to loopback and from its own page, is answered."""

import gc
import logging
import secrets
import socket
import threading
import warnings
import webbrowser
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from flask import Flask, Response, abort, g, render_template, request
from pydantic import ValidationError
from werkzeug.serving import make_server

from fedlv.errors import UserError
from fedlv.prediction.correction_files import CorrectionFiles
from fedlv.prediction.corrections import take_in
from fedlv.prediction.decisions import locked_store, require_results
from fedlv.prediction.history import Entry, login_name
from fedlv.prediction.results_store import STORE, ResultsStore, connect
from fedlv.prediction.revision import require_mask
from fedlv.report.presentation import RESEARCH_NOTE
from fedlv.review.actions import Action
from fedlv.review.pictures import Pictures
from fedlv.review.study_views import StudyViews, history, listing
from fedlv.review.writer import file_writer

_HOSTS = ["127.0.0.1", "localhost"]  # on any port, as through an SSH tunnel
_MAX_REQUEST_BYTES = 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_STALE = "This study was changed elsewhere, so your last change was not made. It is now shown as it is."

_LOOPBACK = "127.0.0.1"


def editor_app(folder: Path, *, token: str, reader: str, on_change: Callable[[], None]) -> Flask:
    """The token is in every address, and never in a cookie, which servers on other ports would be sent."""
    app = Flask(__name__, static_url_path="/<token>/static", template_folder="static")
    app.config.update(MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES)
    _guard(app, token)
    views, pictures = StudyViews(), Pictures(folder)

    def current(store: ResultsStore, key: int) -> Entry:
        """The study, with whatever has been corrected in other programs."""
        before = store.entry(key)
        entry = take_in(store, before, CorrectionFiles.find(store, before.stem), reader)
        if entry != before:
            on_change()
        return entry

    @app.get("/")
    def page() -> str:
        return render_template("editor.html", token=token, reader=reader, research_note=RESEARCH_NOTE)

    @app.get("/<token>/studies")
    def studies() -> dict[str, Any]:
        with connect(folder) as store:
            return listing(store)

    @app.get("/<token>/unclaimed")
    def unclaimed() -> dict[str, str]:
        with connect(folder) as store:
            return {"words": CorrectionFiles.find(store).unclaimed()}

    @app.get("/<token>/studies/<int:key>")
    def study(key: int) -> dict[str, Any]:
        with connect(folder) as store:
            require_mask(entry := current(store, key))
            return views.study(store, entry)

    @app.post("/<token>/studies/<int:key>")
    def act(key: int) -> tuple[dict[str, Any], int]:
        action = Action.model_validate_json(request.get_data())
        with connect(folder) as store:
            if action.kind == "accept":
                current(store, key)
            with store.writing():
                require_mask(entry := store.entry(key))
                if entry.present.number != action.version:
                    return {"error": _STALE, "study": views.study(store, entry)}, 409
                entry = action.apply(store, entry, reader)
            on_change()
            return views.study(store, entry, frame=action.frame), 200

    @app.get("/<token>/studies/<int:key>/history")
    def versions(key: int) -> list[dict[str, Any]]:
        with connect(folder) as store:
            return history(store, store.entry(key))

    @app.get("/<token>/studies/<int:key>/outlines/<int:version>/<int:frame>")
    def outlines(key: int, version: int, frame: int) -> dict[str, Any]:
        with connect(folder) as store:
            entry = store.entry(key)
            return views.outlines(store, entry, store.version(entry, version).drawn[frame : frame + 1])

    @app.get("/<token>/studies/<int:key>/pixels/<int:frame>")
    def pixels(key: int, frame: int) -> Response:
        return Response(pictures.frame(key, frame), mimetype="application/octet-stream")

    @app.get("/<token>/studies/<int:key>/long-axes")
    def long_axes(key: int) -> list[dict[str, Any]]:
        return pictures.long_axes(key)

    return app


def _guard(app: Flask, token: str) -> None:
    @app.url_value_preprocessor
    def take_token(endpoint: str | None, values: dict[str, Any] | None) -> None:
        g.token = (values or {}).pop("token", None) or request.args.get("token", "")

    @app.before_request
    def check() -> None:
        host = request.headers.get("Host", "")
        is_own = request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        has_token = secrets.compare_digest(g.token.encode(errors="replace"), token.encode())
        if not (has_token and is_own and host.partition(":")[0] in _HOSTS):
            abort(403, "Open the whole address that 'fedlv review' printed. It is new each time.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(UserError)
    def refuse(error: UserError) -> tuple[dict[str, str], int]:
        return {"error": str(error)[:1].upper() + str(error)[1:]}, 422

    @app.errorhandler(ValidationError)
    def malformed(error: ValidationError) -> tuple[dict[str, str], int]:
        return {"error": f"That is no change that fedlv knows: {error.errors()[0]['msg']}."}, 400


def serve(folder: Path, *, port: int, browser: bool, reader: str | None, say: Callable[[str], None]) -> None:
    """Say the editor's address, and serve it until the process is interrupted."""
    require_results(folder)
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise UserError(f"port {port} cannot be used ({error.strerror}). Leave out --port.") from None
    token, port = secrets.token_hex(24), listener.getsockname()[1]
    say(address := f"http://{_LOOPBACK}:{port}/?token={token}")
    if not (folder / STORE).exists():
        with locked_store(folder, say):  # which migrates it
            pass
    say("Open that address in a browser. Every change is saved at once; Ctrl-C ends the editor.")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # its log of requests would repeat the token
    warnings.simplefilter("ignore")  # the DICOM readers silence theirs, but not safely across threads
    # The browser is given a private file that leads on, since every user can read a command line.
    with listener, file_writer(folder) as on_change, NamedTemporaryFile("w", suffix=".html") as signpost:
        app = editor_app(folder, token=token, reader=reader or login_name(), on_change=on_change)
        if browser:
            print(f'<meta http-equiv="refresh" content="0;url={address}">', file=signpost, flush=True)
            threading.Thread(target=webbrowser.open, args=[Path(signpost.name).as_uri()], daemon=True).start()
        gc.freeze()  # or an edit would now and then wait while all that was imported is walked
        make_server(_LOOPBACK, port, app, threaded=True, fd=listener.fileno()).serve_forever()
        say("Writing the last changes to the folder's files.")
