"""Wheels of this library, as it is and as it was released, and of made-up requirements."""

import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[2]


def copy_checkout(target):
    """Building writes into its source, so tests build from a copy."""
    generated = (".git", ".venv", ".tools", ".aws-sam", ".*_cache", "*.egg-info", "build", "dist", "site")
    return shutil.copytree(ROOT, target, ignore=shutil.ignore_patterns(*generated))


def copy_release(target, commit="cde4704"):
    target.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", target], input=archive, check=True)
    return target


def librarys_wheel(folder, copy_source=copy_checkout):
    source = copy_source(folder / "source")
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source]
    subprocess.run(command, check=True, capture_output=True)
    shutil.rmtree(source)
    return next(folder.glob("*.whl"))


def made_up_wheel(folder, name, files, tag="py3-none-any"):
    info = f"{name}-1.0.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    with ZipFile(path := folder / f"{name}-1.0-{tag}.whl", "w") as wheel:
        for member, content in files.items():
            wheel.writestr(member, content)
    return path
