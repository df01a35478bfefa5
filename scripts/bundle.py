"""Makes an installation self-contained, by copying in the environment's libraries that it needs, and their licences.

`cmake --install` runs this. Like provision.py, it uses only the standard library of whatever Python 3.8+ there is.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from provision import ROOT, read_groups

PRIVATE_FOLDER = "lib/modelrun"
# A process should have one OpenMP runtime, so this keeps the name under which PyTorch and others look for theirs.
OPENMP = "libgomp.so.1"
# A process must have one unwinder and one C++ library. So modelrun's own files ask first for the system's, in any
# version. Those then come first in every look-up, and the bundled copies supply only the recent symbols.
RUNTIMES = ["libstdc++.so.6", "libgcc_s.so.1"]
# The versions of their symbols that manylinux_2_28 does not promise, and which the copies therefore always supply.
RECENT_VERSION = re.compile(
    rb"(?:GLIBCXX_3\.4\.(?:2[5-9]|[3-9]\d)|CXXABI_1\.3\.(?:1[2-9]|[2-9]\d)|GCC_(?:[89]|\d\d)\.0\.0)\0"
)
# Only libzip asks for it, and gets cmake/no_crypto.cpp instead.
CRYPTO = "libcrypto.so.3"
CRYPTO_SYMBOL = re.compile(rb"(?<=\0)(?:EVP|OSSL|PKCS5|RAND)_\w+(?=\0)")


def private_name(name: str) -> str:
    """A name under which a library cannot be mistaken for another version that the process has loaded."""
    return name if name == OPENMP else name.replace(".so", "-modelrun.so", 1)


class Bundle:
    def __init__(self, environment: Path, prefix: Path, strip: str, no_crypto: Path, borrowed: list[str]) -> None:
        self.environment = environment.resolve()
        self.prefix = prefix
        self.strip = strip
        self.no_crypto = no_crypto
        self.borrowed = borrowed
        self.copied: set[str] = set()

    def patchelf(self, *arguments: str | Path) -> str:
        return subprocess.check_output([self.environment / "bin/patchelf", *arguments], text=True)

    def relink_own(self, binary: Path) -> None:
        self.relink(binary)
        needed = self.patchelf("--print-needed", binary).split()
        for name in reversed(RUNTIMES):
            if name not in needed:
                self.patchelf("--add-needed", name, binary)

    def relink(self, binary: Path) -> None:
        """Points `binary` at private copies of the environment's libraries, and makes those copies."""
        needed = self.patchelf("--print-needed", binary).split()
        for name in needed:
            if name == CRYPTO:
                self.replace_crypto(binary)
            elif not name.startswith("libmodelrun") and (self.environment / "lib" / name).exists():
                if not self.borrowed:
                    self.copy_library(name)
                if private_name(name) not in needed:
                    self.patchelf("--replace-needed", name, private_name(name), binary)
        folders = [
            os.path.relpath(self.prefix / name, binary.parent) for name in (PRIVATE_FOLDER, "lib", *self.borrowed)
        ]
        # Unlike a RUNPATH, an RPATH goes on to the program's own, where a conda Python has the libstdc++ that it needs.
        self.patchelf("--force-rpath", "--set-rpath", ":".join(f"$ORIGIN/{folder}" for folder in folders), binary)
        # Under a private name, neither the loader nor auditwheel looks for such a version in the system's libraries.
        binary.write_bytes(RECENT_VERSION.sub(lambda version: version[0].lower(), binary.read_bytes()))

    def replace_crypto(self, binary: Path) -> None:
        """The symbols are renamed too, so that the stand-in never answers for a program's own OpenSSL."""
        self.patchelf("--set-rpath", "$ORIGIN", self.copy_stripped(self.no_crypto, self.no_crypto.name))
        self.patchelf("--replace-needed", CRYPTO, self.no_crypto.name, binary)
        symbols = set(CRYPTO_SYMBOL.findall(binary.read_bytes()))
        with tempfile.NamedTemporaryFile() as renames:
            for symbol in sorted(symbols):
                renames.write(
                    symbol + (b" modelrun_random_bytes\n" if symbol == b"RAND_bytes" else b" modelrun_no_crypto\n")
                )
            renames.flush()
            self.patchelf("--rename-dynamic-symbols", renames.name, binary)

    def copy_stripped(self, source: Path, name: str) -> Path:
        copy = self.prefix / PRIVATE_FOLDER / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        # A program may be running on the old file.
        copy.unlink(missing_ok=True)
        subprocess.run([self.strip, "--strip-unneeded", "-o", copy, source], check=True)
        return copy

    def copy_library(self, name: str) -> None:
        if name in self.copied:
            return
        self.copied.add(name)
        copy = self.copy_stripped(self.environment / "lib" / name, private_name(name))
        if name != OPENMP:
            self.patchelf("--set-soname", copy.name, copy)
        self.relink(copy)

    def copy_licences(self) -> None:
        """Of the packages that the copies came from, and of those that were compiled in."""
        sources = {
            str((self.environment / "lib" / name).resolve().relative_to(self.environment)) for name in self.copied
        }
        pinned = {package.name for package in read_groups(ROOT / "environment.yml")["libraries"]}
        compiled_in = pinned - {"_openmp_mutex", "patchelf"}
        for path in self.environment.glob("conda-meta/*.json"):
            record = json.loads(path.read_text(encoding="utf-8"))
            if record["name"] in compiled_in or not sources.isdisjoint(record["files"]):
                self.copy_licence(record)

    def copy_licence(self, record: dict[str, Any]) -> None:
        # Most packages leave their licences in the installer's cache, and some install them.
        cached = Path(record["extracted_package_dir"], "info/licenses")
        texts = {path.relative_to(cached): path for path in cached.rglob("*") if path.is_file()}
        for name in record["files"]:
            if name.startswith("share/licenses/"):
                texts[Path(Path(name).name)] = self.environment / name
        if not texts:
            sys.exit(f"bundle: {cached} is gone: delete {self.environment}, and configure again to fetch it")
        folder = self.prefix / "share/licenses/modelrun" / record["name"]
        for relative, text in texts.items():
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(text, folder / relative)
        origin = f"{record['name']} {record['version']}, from conda-forge's build {record['build']}"
        (folder / "ORIGIN").write_text(f"{origin}\nLicence: {record['license']}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binaries", nargs="+", help="modelrun's own, relative to the prefix")
    parser.add_argument("--prefix", type=Path, required=True, help="the installation")
    parser.add_argument("--environment", type=Path, required=True, help="the environment that it was built with")
    parser.add_argument("--strip", default="strip", help="the toolchain's strip program")
    parser.add_argument("--no-crypto", type=Path, required=True, help="the library that stands in for OpenSSL")
    parser.add_argument(
        "--borrow",
        action="append",
        default=[],
        metavar="FOLDER",
        help="copy nothing, as other packages have the libraries, and also search this folder of theirs",
    )
    arguments = parser.parse_args()

    bundle = Bundle(arguments.environment, arguments.prefix, arguments.strip, arguments.no_crypto, arguments.borrow)
    for binary in arguments.binaries:
        bundle.relink_own(arguments.prefix / binary)
    if not arguments.borrow:
        bundle.copy_licences()


if __name__ == "__main__":
    main()
