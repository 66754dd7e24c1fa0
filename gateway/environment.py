"""This process's surroundings: who runs it, and what its children inherit."""

import os

# What the SDKs pass on. The SDK's own list takes a second to import.
_INHERITED = (
    "HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "APPDATA", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT",
    "PROCESSOR_ARCHITECTURE", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE", "NODE_USE_SYSTEM_CA",
)  # fmt: skip
# Where each runtime looks for the certificate authorities that it trusts.
_TRUST = (
    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "DENO_CERT",
    "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "PIP_CERT",
    "NIX_SSL_CERT_FILE",
)  # fmt: skip


def minimal_environment() -> dict[str, str]:
    trust = {name: os.pathsep.join(paths) for name, paths in trusted_certificates().items()}
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | trust


def trusted_certificates() -> dict[str, list[str]]:
    """The files and folders that each variable names, as full paths, since a child starts in another folder."""
    named = {name: value.split(os.pathsep) for name in _TRUST if (value := os.environ.get(name))}
    return {name: [os.path.abspath(path) for path in paths if path] for name, paths in named.items()}


def operator_name() -> str:
    """Whoever can read the configuration. No key's caller can have a name with a colon."""
    import getpass

    try:
        return f"local:{getpass.getuser()}"
    except (KeyError, OSError):
        return "local:unknown"
