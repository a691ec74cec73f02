"""Telling a real package that the image lacks from a module that was made up."""

import re
import sys

_KNOWN = """
aiofiles aiohttp alembic altair anthropic anyio arrow astropy attr attrs Bio bcrypt bitarray bokeh boto3
botocore bs4 cachetools catboost celery cffi chardet click colorama Crypto cryptography cv2 cvxpy Cython dash
dask dateutil django docker docx dotenv duckdb emoji faiss faker fastapi fitz flask freezegun fuzzywuzzy
gensim geopandas geopy gevent gmpy2 google grpc gym gymnasium h5py httpx hypothesis imageio inflect jax jinja2
jmespath joblib jsonschema jwt kafka keras kivy langchain Levenshtein librosa lightgbm loguru lxml markdown
marshmallow matplotlib mock moto mpmath msgpack mysql MySQLdb networkx nltk nose numba numpy openai openpyxl
orjson ortools pandas parameterized paramiko passlib peewee pendulum PIL plotly polars psutil psycopg psycopg2
pulp pyarrow pydantic pygame pymongo pymysql pyparsing PyPDF2 pypdf PyQt5 PyQt6 PySide6 pyspark pytest pytz
qrcode rapidfuzz redis regex reportlab requests responses rich scipy scrapy seaborn selenium serial shapely
simplejson six skimage sklearn slugify sortedcontainers spacy sqlalchemy sqlmodel starlette statsmodels
streamlit sympy tabulate tenacity tensorflow textblob tiktoken toml tomli toolz torch torchvision tornado tqdm
transformers trio twisted typer ujson unidecode urllib3 uvicorn websockets werkzeug wx xarray xgboost xlrd
xlsxwriter xmltodict yaml yfinance z3 zmq
async_timeout charset_normalizer dataclasses_json email_validator huggingface_hub imageio_ffmpeg importlib_metadata
importlib_resources more_itertools mpl_toolkits mypy_extensions ordered_set pkg_resources prometheus_client
prompt_toolkit qdrant_client rest_framework sentence_transformers sentry_sdk slack_sdk speech_recognition
stable_baselines3 time_machine typing_extensions typing_inspect llama_index llama_cpp yt_dlp youtube_dl
"""
KNOWN = frozenset(_KNOWN.split())
PLACEHOLDER = re.compile(
    r"solutions?|main|app|src|lib|utils?|helpers?|common|config|models?|module\d*|my.*|your.*"
    r"|.*(nonexist|madeup|fake|imaginary|notreal|doesnotexist|nosuch).*"
)
# In the standard library of a later Python than the image's.
NEWER_STDLIB_NAMES = re.compile(
    r"'(batched|override|TypeAliasType|TypeIs|ReadOnly|deprecated|sumprod|fma|binomialvariate|uuid7|Buffer)'"
)


def is_known(module: str) -> bool:
    """Whether this is a well-known package, or one of its family, such as flask_login."""
    top = module.partition(".")[0]
    return top in KNOWN or top.partition("_")[0] in KNOWN


def may_be_real(module: str) -> bool:
    """Whether a module that could not be imported may exist elsewhere. Doubt counts as yes."""
    top, dot, _ = module.partition(".")
    if dot:
        return False  # its parent was found, and has no such part
    if is_known(top) or top in sys.stdlib_module_names:
        return True
    # Few published packages have an underscore in their import name, and most invented ones do.
    return "_" not in top and not PLACEHOLDER.fullmatch(top.lower())
