"""Recognises credentials, of which a record holds neither the name nor a digest."""

import itertools
import os
import re

from .name_patterns import Names

_SECRET_WORD = re.compile(
    rb"SECRETS?|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|APIKEY"
    rb"|(^|_)(PASS|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|DSN|JWT|WEBHOOK)$|._PWD$"
    rb"|(^|_)(API|ACCESS|PRIVATE|AUTH)_?(KEY|TOKEN)|CONNECTION_STRING|WEBHOOK_URL"
)
_KEY_OR_TOKEN = re.compile(rb"(^|_)(?P<what>[A-Z0-9]*?)_?(KEY|TOKEN)(_?[0-9]+)?$")
#: In this field, a token or a key is often nothing secret: PAD_TOKEN, TEXT_KEY.
_HARMLESS = re.compile(
    rb"PAD|EOS|BOS|EOT|UNK|SEP|CLS|MASK|STOP|START|END|SPECIAL|IMAGE|AUDIO|MAX|MIN|PER|FIRST|LAST"
    rb"|TEXT|LABEL|INPUT|OUTPUT|TARGET|SOURCE|SORT|GROUP|COLUMN|FIELD|PROMPT|ANSWER|CACHE|SPLIT"
)
_URL_WITH_SECRET = re.compile(rb"://[^/@\s]*:[^/@\s]+@|[?&](sig|token|key|password|api_?key)=")

_SECRET_STEMS = ("credential", "credentials", "secret", "secrets", "password", "api_key", "apikey")
_TOKEN_STEMS = ("token", "hf_token", "api_token", "auth_token", "access_token", "service_account")
_EXTENSIONS = ("", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini")
#: Glob patterns for the name of a file.
FILE_NAMES = (
    *(".netrc", "_netrc", ".git-credentials", ".pypirc", ".npmrc", ".pgpass", ".s3cfg", ".boto"),
    *("kaggle.json", "stored_tokens", "client_secret*.json", "id_rsa", "id_ecdsa", "id_ed25519"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.token"),
    *map("".join, itertools.product(("", "*[._-]"), _SECRET_STEMS, _EXTENSIONS)),
    *map("".join, itertools.product(("", "."), _TOKEN_STEMS, _EXTENSIONS[:3])),
)
_is_file_name = Names(FILE_NAMES)
#: Searches a folder's absolute path, which ends in a slash.
FOLDER = (
    rb"/\.(?:ssh|aws|azure|kube|docker|gnupg)/|/\.config/(?:gcloud|gh)/|^(?:/var)?/run/secrets/"
)
_FILE_VARIABLES = (
    "HF_TOKEN_PATH",
    "NETRC",
    "KUBECONFIG",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
)


def is_credential(name: bytes, value: bytes | None = None) -> bool:
    """Whether an environment variable is one, by its name or by its value."""
    name = name.upper()
    if _SECRET_WORD.search(name) or (value is not None and _URL_WITH_SECRET.search(value)):
        return True
    found = _KEY_OR_TOKEN.search(name)
    return found is not None and not _HARMLESS.fullmatch(found["what"])


def is_file(path: bytes) -> bool:
    folder, name = os.path.split(os.path.abspath(path))
    return _is_file_name(name) or re.search(FOLDER, folder + b"/") is not None


def named_files() -> set[bytes]:
    """The files that the environment names as holding credentials."""
    values = filter(None, map(os.environ.get, _FILE_VARIABLES))
    return {os.path.realpath(os.fsencode(value)) for value in values}


def without_credentials(dotenv: bytes) -> bytes:
    """Return the settings in a `.env` file that are not credentials."""
    settings = re.findall(
        rb"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*("(?:\\.|[^"\\])*"|'[^']*'|[^\n]*)""",
        dotenv,
        re.MULTILINE,
    )
    return b"\0".join(b"=".join(pair) for pair in settings if not is_credential(*pair))
