"""What a build needs of this machine to reach packages as the user does: proxies, certificates and mirrors."""

import os
import re
import ssl
from pathlib import Path
from urllib.parse import unquote

from passgate import redaction
from passgate.jobs import UserConfig

BUNDLE = ".passgate-ca.pem"

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_PIP_MIRRORS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST")
_CA_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
    "CARGO_HTTP_CAINFO",
)
_IN_ADDRESS = re.compile(r"://(?:[^/@\s:]*:)?([^/@\s]+)@")
_IN_SETTING = re.compile(
    r"(?i)(?<!cargo:)(?:password|token|_auth|secret)[\"']?(?:[ \t]*[=:>][ \t]*|[ \t]+)[\"']?(?!\$)([^\s\"'<]+)"
)


def with_host_settings(config: UserConfig, home: str) -> UserConfig:
    """With what every package manager shares. `home` is where the build will find the files."""
    import certifi
    from docker.utils.config import load_general_config
    from docker.utils.proxy import ProxyConfig

    docker_proxies = ProxyConfig.from_dict(load_general_config().get("proxies", {}).get("default", {}))
    variables = {name: str(value) for name, value in docker_proxies.get_environment().items()}
    for name in _PROXIES:
        if value := os.environ.get(name) or os.environ.get(name.upper()):
            variables |= {name: value, name.upper(): value}
    variables |= {name: os.environ[name] for name in _PIP_MIRRORS if name in os.environ}
    variables |= dict.fromkeys(_CA_BUNDLE_VARIABLES, f"{home}/{BUNDLE}")
    bundles = [certifi.where(), ssl.get_default_verify_paths().cafile, *map(os.environ.get, _CA_BUNDLE_VARIABLES)]
    files = {BUNDLE: b"\n".join(Path(path).read_bytes() for path in dict.fromkeys(bundles) if _is_file(path))}  # type: ignore[arg-type]
    if _is_file(netrc := os.environ.get("NETRC") or Path.home() / ".netrc"):
        files[".netrc"] = Path(netrc).read_bytes()
    return UserConfig(variables={**variables, **config.variables}, files={**files, **config.files})


def _is_file(path: str | Path | None) -> bool:
    return bool(path and Path(path).is_file() and os.access(path, os.R_OK))


def credentials(config: UserConfig) -> set[str]:
    files = [data.decode(errors="replace") for name, data in config.files.items() if name != BUNDLE]
    found = {value for name, value in config.variables.items() if redaction.is_secret(name)}
    for text in (*config.variables.values(), *files):
        found |= {*_IN_ADDRESS.findall(text), *_IN_SETTING.findall(text)}
    return {form for secret in found for form in (secret, unquote(secret)) if len(form) >= redaction.MIN_KEY_LENGTH}
