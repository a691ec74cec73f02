import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE_FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]


def source_modules():
    return {
        ".".join((package, *path.relative_to(ROOT / folder).with_suffix("").parts)).removesuffix(".__init__"): path
        for package, folder in SOURCE_FOLDERS.items()
        for path in (ROOT / folder).rglob("*.py")
    }
