"""The Python, the processor and the system libraries that Lambda gives the functions."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass

from crux_cloud._errors import quote
from crux_cloud._project import Json

from .refusals import refusal

RUNTIMES = ("python3.11", "python3.12", "python3.13", "python3.14")
DEFAULT_RUNTIME = "python3.13"

Version = tuple[int, ...]

SYSTEM_LIBRARIES = r"(ld-linux.*|lib(anl|c|dl|gcc_s|m|mvec|pthread|python3[.\d]*|resolv|rt|stdc\+\+|util|z))\.so[.\d]*"
"""The names of the shared libraries that every runtime is sure to have."""

_PROCESSORS = {"arm64": "aarch64", "x86_64": "x86_64"}


@dataclass(frozen=True)
class Target:
    python: str
    """Its version, such as "3.13"."""
    architecture: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.architecture}"

    @property
    def processor(self) -> str:
        """The architecture as Linux names it."""
        return _PROCESSORS[self.architecture]

    @property
    def glibc(self) -> Version:
        return (2, 26) if self._is_amazon_linux_2 else (2, 34)

    @property
    def symbol_versions(self) -> dict[str, Version]:
        """The newest that a binary may ask of the C and C++ libraries."""
        return {"GLIBC": self.glibc, "GLIBCXX": (3, 4, 24) if self._is_amazon_linux_2 else (3, 4, 29)}

    @property
    def is_like_this_machine(self) -> bool:
        """Whether this machine can load the binaries that are built for it."""
        libc, version = platform.libc_ver()
        return (platform.machine(), libc) == (self.processor, "glibc") and as_version(version) >= self.glibc

    @property
    def _is_amazon_linux_2(self) -> bool:
        return self.python == "3.11"  # Later runtimes are on Amazon Linux 2023.


def target_of(functions: dict[str, Json]) -> Target:
    """Return what these functions run on, given their properties. They share a package, so they must agree."""
    targets = {id: _target(id, properties) for id, properties in functions.items()}
    (first, target), *others = targets.items()
    for id, other in others:
        if other != target:
            raise refusal(
                f"{id} runs {other}, and {first} runs {target}, but they share one package. "
                "Set Runtime and Architectures only under Globals in crux.yaml."
            )
    return target


def as_version(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)))


def _target(id: str, properties: Json) -> Target:
    runtime, architectures = properties.get("Runtime"), properties.get("Architectures")
    found = re.fullmatch(r"python(3\.\d\d)", str(runtime))
    if not found or as_version(found[1]) < (3, 11):
        raise refusal(f"The Runtime of {id} is {quote(runtime)}. In crux.yaml, make it one of {', '.join(RUNTIMES)}.")
    if architectures not in (["arm64"], ["x86_64"]):
        raise refusal(f"The Architectures of {id} must be [arm64] or [x86_64]. Set that in crux.yaml.")
    return Target(found[1], architectures[0])
