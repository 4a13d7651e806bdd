"""Keeps secrets out of records.

What a provider documents as a credential changes no result, and does not count. Anything else that
looks like a secret counts as usual, but by a digest that is too slow to guess a password from. So
the guess decides only how a digest is made.
"""

import functools
import hashlib
import itertools
import os
import re

from .name_patterns import NamePatterns

#: Credentials, as documented by Hugging Face, OpenAI, Anthropic, AWS, Google, Azure and others.
_VARIABLES = frozenset(
    (
        *("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HUGGINGFACEHUB_API_TOKEN", "OPENAI_API_KEY"),
        *("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"),
        *("ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "CO_API_KEY", "MISTRAL_API_KEY"),
        *("GROQ_API_KEY", "TOGETHER_API_KEY", "VOYAGE_API_KEY", "REPLICATE_API_TOKEN"),
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AZURE_CLIENT_SECRET"),
        *("AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN", "WANDB_API_KEY", "COMET_API_KEY"),
        *("NEPTUNE_API_TOKEN", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD", "KAGGLE_KEY"),
        *("DATABRICKS_TOKEN", "GITHUB_TOKEN", "GH_TOKEN", "PGPASSWORD", "MYSQL_PWD"),
    )
)
_HOME_FILES = (
    *(".netrc", ".git-credentials", ".pypirc", ".npmrc", ".pgpass", ".s3cfg", ".boto"),
    *(".kaggle/kaggle.json", ".cache/huggingface/token", ".cache/huggingface/stored_tokens"),
    *(".aws/credentials", ".kube/config", ".docker/config.json", ".config/gh/hosts.yml"),
    *(".config/gcloud/application_default_credentials.json", ".azure/msal_token_cache.json"),
    *(".ssh/id_rsa", ".ssh/id_ecdsa", ".ssh/id_ed25519"),
)
_FILE_VARIABLES = (
    *("HF_TOKEN_PATH", "NETRC", "KUBECONFIG", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
)
_DOTENV_LINE = (
    rb"(?m)^[ \t]*(?:export[ \t]+)?(?:%b)[ \t]*=.*\n?" % "|".join(sorted(_VARIABLES)).encode()
)

_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|KEY(?!S|WORD|BOARD)|TOKEN(?!S|IZ)|CONNECTION_STRING|WEBHOOK"
    r"|(^|_)(PASS|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|DSN|JWT)($|_)|._PWD$",
    re.IGNORECASE,
)
_URL_WITH_SECRET = re.compile(r"://[^/@\s]*:[^/@\s]+@|[?&](sig|token|key|password|api_?key)=")
_SECRET_STEMS = ("credential", "credentials", "secret", "secrets", "password", "api_key", "apikey")
_TOKEN_STEMS = ("token", "hf_token", "api_token", "auth_token", "access_token", "service_account")
_EXTENSIONS = ("", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini")
#: Glob patterns for the name of a file that looks like a secret.
SECRET_FILES = (
    *(os.path.basename(path) for path in _HOME_FILES if "config" not in path),
    *("*.env", ".env.*", "client_secret*.json", "*.pem", "*.key", "*.p12", "*.pfx", "*.token"),
    *map("".join, itertools.product(("", "*[._-]"), _SECRET_STEMS, _EXTENSIONS)),
    *map("".join, itertools.product(("", "."), _TOKEN_STEMS, _EXTENSIONS[:3])),
)
is_secret_name = NamePatterns(SECRET_FILES)
#: Searches a folder's absolute path, which ends in a slash.
SECRET_FOLDER = re.compile(rb"/\.(?:ssh|aws|azure|kube|docker|gnupg)/|^(?:/var)?/run/secrets/")
#: Beyond these limits a file is taken for data, and gets an ordinary digest.
MAX_SECRET_FILES, MAX_SECRET_SIZE = 16, 2**20

#: Shells, schedulers and compilers set these anew for each job.
_SESSION_VARIABLE = re.compile(
    r"_|SHLVL|(OLD)?PWD|HOSTNAME|TERM\w*|TMUX\w*|STY|WINDOW\w*|DISPLAY|COLUMNS|LINES|MASTER_PORT"
    r"|(SSH|XDG|DBUS|SLURM|PBS|VSCODE|JPY|_*KMP|PYTEST|COMPILED_PICKLE)_\w+"
    r"|_?(TORCHINDUCTOR|TORCHELASTIC|TRITON)_\w+"
)


def is_session_variable(name: str) -> bool:
    return _SESSION_VARIABLE.fullmatch(name) is not None


def is_credential(name: str) -> bool:
    return name in _VARIABLES


def is_secret(name: str, value: str | None) -> bool:
    """Whether a variable's name or value looks like a secret."""
    return bool(value and (_SECRET_NAME.search(name) or _URL_WITH_SECRET.search(value)))


def files() -> set[bytes]:
    """The real paths of the files that hold credentials."""
    paths = [os.path.expanduser(f"~/{each}") for each in _HOME_FILES]
    paths += filter(None, map(os.environ.get, _FILE_VARIABLES))
    if "HF_HOME" in os.environ:
        paths.append(os.path.join(os.environ["HF_HOME"], "token"))
    return set(_real_paths(tuple(paths)))


@functools.lru_cache(maxsize=4)
def _real_paths(paths: tuple[str, ...]) -> list[bytes]:
    return [os.path.realpath(os.fsencode(path)) for path in paths]


def without_credentials(content: bytes) -> bytes:
    """Remove the lines of a `.env` file that set a documented credential."""
    return re.sub(_DOTENV_LINE, b"", content)


@functools.lru_cache(maxsize=256)
def _stretched(quick: bytes, salt: bytes) -> bytes:
    return hashlib.scrypt(quick, salt=salt, n=2**14, r=8, p=1, dklen=16)


def slow_digest(secret: bytes, salt: bytes) -> bytes:
    return _stretched(hashlib.sha256(secret).digest(), salt)
