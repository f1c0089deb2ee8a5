"""Checkpoints from the Hugging Face hub. A cached one needs neither its client nor the network."""

import os
import re
import threading
from contextlib import suppress
from pathlib import Path

from graph_examples.support.errors import InputError

WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"
ANSWER_SECONDS = 8.0
_CARRY_OVER = (
    "Save it with the download command on a connected machine, and give that folder to --weights."
)
_CHECK_NAME = "Check the name, or the path if you meant a folder, and any HF_ENDPOINT or HF_TOKEN."


class UnavailableError(InputError):
    """A checkpoint is not cached, and cannot be downloaded."""

    def __init__(self, hub_id: str, cause: str, cure: str = _CARRY_OVER) -> None:
        super().__init__(f"Cannot download {hub_id}: {cause}. {cure}")


def is_hub_id(text: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII) is not None


def fetch(hub_id: str) -> Path:
    """The cached folder that holds a checkpoint's files."""
    repository = _cache() / f"models--{hub_id.replace('/', '--')}"
    with suppress(OSError, ValueError):
        revision = (repository / "refs/main").read_text().strip()
        snapshot = repository / "snapshots" / revision
        # The client leaves a mark for a file that the repository does not have.
        configs = snapshot / CONFIG_FILE, repository / ".no_exist" / revision / CONFIG_FILE
        if (snapshot / WEIGHTS_FILE).is_file() and any(path.is_file() for path in configs):
            return snapshot
    return _download(hub_id)


def _cache() -> Path:
    """Where huggingface_hub keeps its files."""
    get = os.environ.get
    home = get("HF_HOME") or f"{get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    hub = get("HF_HUB_CACHE") or get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expandvars(os.path.expanduser(hub)))


def _download(hub_id: str) -> Path:
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise UnavailableError(hub_id, "HF_HUB_OFFLINE is set")
    if not _answers(endpoint):
        raise UnavailableError(hub_id, f"{endpoint} does not answer")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, hf_hub_download

    def get(file: str) -> Path:
        return Path(hf_hub_download(hub_id, file, cache_dir=_cache(), endpoint=endpoint))

    try:
        try:
            get(CONFIG_FILE)
        except errors.EntryNotFoundError as error:
            if isinstance(error, errors.LocalEntryNotFoundError):  # The hub gave no verdict.
                raise
        return get(WEIGHTS_FILE).parent
    except Exception as error:  # The client's errors and its transport's share no base class.
        raise _failure(hub_id, error) from error


def _failure(hub_id: str, error: BaseException) -> UnavailableError:
    for link in (error, error.__cause__):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            if status in (401, 403, 404):
                cause = f"the hub has no such {WEIGHTS_FILE}, or refuses it (HTTP {status})"
                return UnavailableError(hub_id, cause, _CHECK_NAME)
            return UnavailableError(hub_id, f"the hub answers HTTP {status}", "Try again later.")
    if isinstance(error, OSError) and error.strerror:
        cure = "Point HF_HOME at a writable folder with free space."
        return UnavailableError(hub_id, f"{error.strerror} in {_cache()}", cure)
    return UnavailableError(hub_id, f"the transfer failed ({type(error).__name__})")


def _answers(endpoint: str) -> bool:
    """The client's time-outs can be set to anything, and none of them covers a name look-up."""
    import http.client
    import ssl
    import urllib.error
    import urllib.request

    answered = threading.Event()

    def ask() -> None:
        try:
            request = urllib.request.Request(endpoint, method="HEAD")
            urllib.request.urlopen(request, timeout=ANSWER_SECONDS).close()
        except urllib.error.URLError as error:
            # The client may trust other certificates than urllib does, so let it decide.
            replied = isinstance(error, urllib.error.HTTPError)
            if not replied and not isinstance(error.reason, ssl.SSLCertVerificationError):
                return
        except (OSError, ValueError, http.client.HTTPException):
            return
        answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(ANSWER_SECONDS)
    return answered.is_set()
