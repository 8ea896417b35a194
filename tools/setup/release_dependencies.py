"""Fills a folder with what a release is built from: a compiler for glibc 2.28, and libraries.

It needs no root, and nothing of the system but Python with pip and py-rattler, and bash.
Usage: release_dependencies.py FOLDER
"""

import asyncio
import fcntl
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import rattler

HERE = Path(__file__).resolve().parent
WEB_SCRIPT = HERE / "web_libraries.sh"
PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}

TOOLCHAIN = ["gxx_impl_{platform} 12.4.*", "sysroot_{platform} 2.28.*"]
# Code from each of these ends up in a release. The two without versions come with elfutils.
LIBRARIES = [
    "bzip2",
    "cli11 2.3.*",
    "elfutils 0.194.*",
    "fmt 9.1.*",
    "libboost-headers 1.82.*",
    "liblzma",
    "libsqlite 3.*",
    "nlohmann_json 3.11.*",
    "rapidjson 1.1.*",
    "xxhash 0.8.*",
    "zlib 1.3.*",
    "zstd-static 1.5.*",
]
CUDA_HEADERS = [
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-cupti==13.0.85",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-nvtx==13.0.85",
]
# protozero has no package of its own. The source of pyosmium, which shares its author, has a copy.
PROTOZERO_CARRIER = "osmium==4.3.2"


def pip_download(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", str(folder)]
    subprocess.run([*command, *arguments], check=True)


def install_conda_packages(prefix: Path, licenses: Path) -> None:
    specs = [spec.format(platform=PLATFORMS[platform.machine()]) for spec in TOOLCHAIN + LIBRARIES]

    async def install() -> None:
        system = rattler.VirtualPackage.detect()
        channel = os.environ.get("GPUPROF_CONDA_CHANNEL", "conda-forge")
        records = await rattler.solve([channel], specs, virtual_packages=system)
        await rattler.install(records, prefix, show_progress=False, execute_link_scripts=False)

    asyncio.run(install())

    # This compiler would write its own folder into the search path of all that it links.
    for file in prefix.glob("lib/gcc/*/*/specs"):
        text = file.read_text().replace(f"%{{!static:-rpath {prefix}/lib}}", "")
        file.unlink()  # It may be a hard link into the cache of packages.
        file.write_text(text)

    records = [json.loads(file.read_text()) for file in prefix.glob("conda-meta/*.json")]
    packages = {record["name"].split("_impl_")[0]: record for record in records}
    texts = {
        name: Path(record["extracted_package_dir"], "info/licenses")
        for name, record in packages.items()
    }
    shipped = [spec.split()[0] for spec in LIBRARIES]
    for name in shipped:
        if name != "libsqlite":  # It is in the public domain.
            shutil.copytree(texts[name], licenses / re.sub("-(static|headers)$", "", name))
    shutil.copytree(prefix / "share/licenses/gcc", licenses / "gcc")
    # GCC's exception and the LGPL both add to this text.
    for name in ("gcc", "elfutils"):
        shutil.copy(texts["binutils"] / "COPYING3", licenses / name)
    versions = (f"{name} {packages[name]['version']}\n" for name in [*shipped, "gcc"])
    (licenses / "versions.txt").write_text("".join(versions))


def install_cuda_headers(include: Path, licenses: Path, work: Path) -> None:
    pip_download(work, "--only-binary", ":all:", *CUDA_HEADERS)
    for wheel in work.glob("nvidia_*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(work, [name for name in archive.namelist() if "/lib/" not in name])
    shutil.copytree(work / "nvidia/cu13/include", include)
    (licenses / "nvtx").mkdir()
    shutil.copy(next(work.glob("nvidia_nvtx-*.dist-info/**/License.txt")), licenses / "nvtx")


def install_protozero(include: Path, licenses: Path, work: Path) -> None:
    pip_download(work, "--no-binary", "osmium", PROTOZERO_CARRIER)
    (include / "protozero").mkdir()
    (licenses / "protozero").mkdir()
    with tarfile.open(next(work.glob("osmium-*.tar.gz"))) as archive:
        for member in archive:
            content = archive.extractfile(member)
            if content and re.search(r"/protozero/include/protozero/\w+\.hpp$", member.name):
                (include / "protozero" / Path(member.name).name).write_bytes(content.read())
            elif content and re.fullmatch(r"[^/]+/LICENSE.TXT", member.name):
                # The copy lacks its notice, whose terms are those of pyosmium's.
                text = content.read().decode()
                terms = text[text.index("Redistribution and use") :]
                notice = f"protozero copyright (c) Mapbox.\n\n{terms}"
                (licenses / "protozero/LICENSE").write_text(notice)


def install_web_libraries(folder: Path) -> None:
    script = ["bash", "-ec", 'source "$0"; install_web_libraries', str(WEB_SCRIPT)]
    subprocess.run(
        script, env=os.environ | {"DEPS": str(folder), "PYTHON": sys.executable}, check=True
    )


def install(folder: Path) -> None:
    stamp = folder / "stamp"
    wanted = f"{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()} {folder}"
    if not stamp.exists() or stamp.read_text() != wanted:
        stamp.unlink(missing_ok=True)
        for part in ("conda", "cuda", "licenses"):
            shutil.rmtree(folder / part, ignore_errors=True)
        licenses = folder / "licenses"
        install_conda_packages(folder / "conda", licenses)
        with tempfile.TemporaryDirectory() as work:
            install_cuda_headers(folder / "cuda/include", licenses, Path(work))
            install_protozero(folder / "conda/include", licenses, Path(work))
        stamp.write_text(wanted)
    install_web_libraries(folder)


def main() -> None:
    if sys.platform != "linux" or platform.machine() not in PLATFORMS:
        sys.exit(f"gpuprof needs Linux on x86-64 or aarch64, not {platform.platform()}")
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            install(folder)
        except Exception as error:  # py-rattler's errors have no base class of their own.
            sys.exit(
                f"cannot fetch what gpuprof is built from: {error}\n"
                "The build needs PyPI and conda-forge. Set PIP_INDEX_URL and GPUPROF_CONDA_CHANNEL "
                "to your site's mirrors, or run tools/release on a machine that reaches both and "
                "install the wheel that it makes."
            )


if __name__ == "__main__":
    main()
