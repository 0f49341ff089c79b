"""Carries pip's mirror, proxy and certificates over to uv and py-rattler, which read none of its settings.

They travel as variables, since a password in an argument would show in the list of processes.
"""

import contextlib
import os
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from harness.environments.pip_settings import PipSettings

# The names that one setting of uv has, as variables and in uv.toml.
_DEFAULT_INDEX = {"UV_DEFAULT_INDEX", "UV_INDEX_URL", "index-url", "default-index", "no-index"}
_OTHER_INDEXES = {"UV_INDEX", "UV_EXTRA_INDEX_URL", "index", "extra-index-url"}
_OTHER_NAMES = {
    "UV_INDEX_STRATEGY": {"index-strategy"},
    "UV_INSECURE_HOST": {"allow-insecure-host"},
    "UV_KEYRING_PROVIDER": {"keyring-provider"},
    "UV_SYSTEM_CERTS": {"UV_NATIVE_TLS", "system-certs", "native-tls"},
    "UV_HTTP_TIMEOUT": {"UV_REQUEST_TIMEOUT", "HTTP_TIMEOUT"},
    "HTTP_PROXY": {"http_proxy", "ALL_PROXY", "all_proxy"},
    "HTTPS_PROXY": {"https_proxy", "ALL_PROXY", "all_proxy"},
}
_UVS_TIMEOUT_S = 30
# Debian and Arch, Red Hat, SUSE, and Alpine and macOS.
_SYSTEM_AUTHORITIES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


@contextlib.contextmanager
def download_variables(pip: PipSettings) -> Iterator[dict[str, str]]:
    """To add to the variables of whatever downloads. What the user has set for uv itself stays."""
    own = _uvs_own_settings()
    with tempfile.TemporaryDirectory() as scratch:
        carried = _indexes(pip, own, empty_folder=Path(scratch)) | _connections(pip)
        variables = {name: value for name, value in carried.items() if not own & {name, *_OTHER_NAMES.get(name, ())}}
        variables |= _for_another_pip(pip) | {"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
        # On a Mac a file would take the place of the keychain.
        if pip.cert or sys.platform != "darwin":
            (bundle := Path(scratch, "authorities.pem")).write_bytes(_authorities(pip))
            variables |= {"SSL_CERT_FILE": str(bundle), "PIP_CERT": str(bundle)}
        yield variables


def _indexes(pip: PipSettings, own: set[str], empty_folder: Path) -> dict[str, str]:
    if own & _DEFAULT_INDEX:
        return {}
    # Beside an index, find-links is left out: its wheels are often built locally, and would get into locks.
    if not pip.indexes:
        # uv has no variable for no-index.
        return {"UV_DEFAULT_INDEX": empty_folder.as_uri(), "UV_FIND_LINKS": ",".join(pip.find_links)}
    if len(pip.indexes) == 1 or own & _OTHER_INDEXES:
        return {"UV_DEFAULT_INDEX": pip.indexes[0]}
    # uv asks its default index last. In this order the extra ones only add what the main one lacks.
    *earlier, last = pip.indexes
    return {"UV_INDEX": " ".join(earlier), "UV_DEFAULT_INDEX": last, "UV_INDEX_STRATEGY": "unsafe-first-match"}


def _connections(pip: PipSettings) -> dict[str, str]:
    variables = {
        "UV_SYSTEM_CERTS": "1",
        "SSL_CLIENT_CERT": pip.client_cert,
        "UV_INSECURE_HOST": " ".join(pip.trusted_hosts),
        "HTTP_PROXY": pip.proxy,
        "HTTPS_PROXY": pip.proxy,
        "UV_HTTP_TIMEOUT": f"{pip.timeout:.0f}" if pip.timeout > _UVS_TIMEOUT_S else None,
        "UV_KEYRING_PROVIDER": "subprocess" if pip.keyring_provider == "subprocess" else None,
    }
    return {name: value for name, value in variables.items() if value}


def _for_another_pip(pip: PipSettings) -> dict[str, str]:
    """A build's own pip runs in another folder and another Python, and so may not find the same pip.conf."""
    variables = {
        "PIP_INDEX_URL": " ".join(pip.indexes[:1]),
        "PIP_EXTRA_INDEX_URL": " ".join(pip.indexes[1:]),
        "PIP_NO_INDEX": "" if pip.indexes else "1",
        "PIP_FIND_LINKS": " ".join(pip.find_links),
        "PIP_CLIENT_CERT": pip.client_cert,
        "PIP_TRUSTED_HOST": " ".join(pip.trusted_hosts),
        "PIP_PROXY": pip.proxy,
    }
    return {name: value for name, value in variables.items() if value}


def _authorities(pip: PipSettings) -> bytes:
    """pip's own beside the usual ones, since conda-forge may be reached without the mirror."""
    chosen = os.environ.get("SSL_CERT_FILE")
    usual = [chosen] if chosen and Path(chosen).is_file() else [*_SYSTEM_AUTHORITIES, pip.public_authorities]
    places = [Path(each) for each in (pip.cert, *usual) if each]
    files = [file for place in places for file in (sorted(place.iterdir()) if place.is_dir() else [place])]
    readable = dict.fromkeys(file.resolve() for file in files if file.is_file() and os.access(file, os.R_OK))
    return b"\n".join(file.read_bytes().removeprefix(b"\xef\xbb\xbf") for file in readable)


def _uvs_own_settings() -> set[str]:
    """The names of the variables that are set, and of the keys in the user's and the system's uv.toml."""
    names = {name for name, value in os.environ.items() if value}
    for file in _uv_files():
        # uv itself complains of a file that it can't read.
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            tree = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            names |= {*tree, *tree.get("pip", {})}
            if any(index.get("default") for index in tree.get("index", [])):
                names.add("default-index")
    return names


def _uv_files() -> list[Path]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return []
    users = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    systems = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(folder, "uv", "uv.toml").expanduser() for folder in (users, *systems, "/etc")]
