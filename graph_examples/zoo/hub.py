"""Fetches checkpoints from the Hugging Face hub, through its client and the client's cache."""

import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import Future

WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"
PREPROCESSOR_FILE = "preprocessor_config.json"  # Only transformers has one.
ANSWER_SECONDS = 8.0
CACHE_KIND = "checkpoint"
_CARRY_OVER = (
    "Save it with the download command on a connected machine, and give that folder as the weights."
)
_CHECK_NAME = "Check the name, or the path if you meant a folder, and any HF_ENDPOINT or HF_TOKEN."


class UnavailableError(InputError):
    """A checkpoint is not cached, and cannot be downloaded."""

    def __init__(self, hub_id: str, cause: str, cure: str = _CARRY_OVER) -> None:
        super().__init__(f"Cannot download {hub_id}: {cause}. {cure}")


def is_hub_id(text: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII) is not None


def fetch(hub_id: str) -> Path:
    """Find the folder that holds a checkpoint's files, and download them if need be.

    The client is slow to import, so its answer is remembered for as long as the files are there.
    """
    settings = (f"{name}={value}" for name, value in os.environ.items() if _moves_cache(name))
    key = digest(hub_id, *sorted(settings))
    remembered = bytes(cache.load(CACHE_KIND, key) or b"").split(b"\0")
    if all(map(os.path.isfile, remembered)):
        return Path(os.fsdecode(remembered[0])).parent
    files = [os.path.abspath(file) for file in _cached_files(hub_id) or _download(hub_id)]
    cache.store(CACHE_KIND, key, b"\0".join(map(os.fsencode, files)))
    return Path(files[0]).parent


def _moves_cache(variable: str) -> bool:
    return variable == "HF_HOME" or variable.endswith("HUB_CACHE")


def _cache_folder() -> str | None:
    """Read the setting now: the client reads its own only once, when it is imported."""
    return os.path.expandvars(os.path.expanduser(os.environ.get("HF_HUB_CACHE", ""))) or None


def _cached_files(hub_id: str) -> list[str]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import try_to_load_from_cache

    # None is a file that was never asked for. One that the repository lacks gives a marker.
    look = partial(try_to_load_from_cache, hub_id, cache_dir=_cache_folder())
    found = [look(WEIGHTS_FILE), config := look(CONFIG_FILE)]
    if isinstance(config, str) and _is_transformers(config):
        found.append(look(PREPROCESSOR_FILE))
    complete = isinstance(found[0], str) and None not in found
    return [path for path in found if isinstance(path, str)] if complete else []


def _is_transformers(config: str) -> bool:
    return b'"model_type"' in Path(config).read_bytes()


def _download(hub_id: str) -> list[str]:
    from huggingface_hub import errors, hf_hub_download

    endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None

    def get(file: str) -> str:
        return hf_hub_download(hub_id, file, cache_dir=_cache_folder(), endpoint=endpoint)

    def get_if_there(file: str) -> list[str]:
        try:
            return [get(file)]
        except errors.EntryNotFoundError as error:
            if isinstance(error, errors.LocalEntryNotFoundError):  # The hub gave no verdict.
                raise
            return []

    try:
        _look_up(hub_id, endpoint).result(ANSWER_SECONDS)
    except Exception as error:  # The client's errors and its transport's share no base class.
        offline = isinstance(error, errors.OfflineModeIsEnabled)
        cause = "HF_HUB_OFFLINE is set" if offline else f"{endpoint or 'the hub'} does not answer"
        raise _refusal(hub_id, error) or UnavailableError(hub_id, cause) from error
    try:
        settings = get_if_there(CONFIG_FILE)
        if any(map(_is_transformers, settings)):
            settings += get_if_there(PREPROCESSOR_FILE)
        return [get(WEIGHTS_FILE), *settings]
    except Exception as error:
        raise _refusal(hub_id, error) or _failure(hub_id, error) from error


def _look_up(hub_id: str, endpoint: str | None) -> "Future[object]":
    """Ask for the weights' size in a thread, as no time-out of the client's covers DNS."""
    from concurrent.futures import Future
    from threading import Thread

    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    answer: Future[object] = Future()

    def ask() -> None:
        try:
            url = hf_hub_url(hub_id, WEIGHTS_FILE, endpoint=endpoint)
            answer.set_result(get_hf_file_metadata(url, timeout=ANSWER_SECONDS))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=ask, daemon=True).start()
    return answer


def _refusal(hub_id: str, error: BaseException) -> UnavailableError | None:
    for link in (error, error.__cause__):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            if status in (401, 403, 404):
                cause = f"the hub has no such {WEIGHTS_FILE}, or refuses it (HTTP {status})"
                return UnavailableError(hub_id, cause, _CHECK_NAME)
            return UnavailableError(hub_id, f"the hub answers HTTP {status}", "Try again later.")
    return None


def _failure(hub_id: str, error: BaseException) -> UnavailableError:
    if isinstance(error, OSError) and error.strerror:
        cure = "Point HF_HOME at a writable folder with free space."
        return UnavailableError(hub_id, f"{error.strerror} in the hub's cache", cure)
    return UnavailableError(hub_id, f"the transfer failed ({type(error).__name__})")
