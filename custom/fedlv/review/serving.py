"""Running the editor's server on loopback."""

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

from werkzeug.serving import make_server

from fedlv.errors import UserError
from fedlv.prediction.decisions import locked_store, require_results
from fedlv.prediction.history import login_name
from fedlv.prediction.results_store import STORE
from fedlv.review.app import editor_app
from fedlv.review.writer import file_writer

_LOOPBACK = "127.0.0.1"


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
