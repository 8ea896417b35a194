# Functions that install dependencies, for tools/build and tools/test. Each does nothing when its
# dependency is there. Only system packages need root; everything else goes to build/deps.

DEPS=$(realpath -m build/deps)  # Checkouts may share it through a link, and stamps hold its path.
VENV=$DEPS/venv

source tools/setup/nvidia_software.sh
source tools/setup/web_libraries.sh

fail() {
  echo "tools/build: $*" >&2
  exit 1
}

install_system_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "Not a Debian-like system: assuming the equivalents of these are installed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "packages are missing. As root: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq || echo "apt-get update failed; trying the lists we have" >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# install_once INSTALLER NAME ARGUMENTS...: runs once for each distinct list of arguments.
install_once() {
  local installer=$1 stamp=$DEPS/$2.stamp
  shift 2
  [[ -f $stamp && $(<"$stamp") == "$*" ]] && return
  [[ -x $VENV/bin/pip ]] || python3 -m venv "$VENV"
  "$installer" "$@"
  echo "$*" >"$stamp"
}

with_pip() { "$VENV/bin/pip" install --quiet "$@"; }
pip_install() { install_once with_pip "$@"; }

# uv unpacks the tests' gigabytes far more quickly than pip. It reads none of pip's settings, so it
# is told of pip's index. Its temporary cache lies in build/deps, so that it links and need not copy.
with_uv() {
  pip_install "uv-${VENV##*/}" uv==0.14.0
  local index=${PIP_INDEX_URL:-$("$VENV/bin/pip" config get global.index-url 2>/dev/null || true)}
  TMPDIR=$DEPS "$VENV/bin/uv" pip install --quiet --no-cache --python "$VENV/bin/python" \
    ${index:+--default-index "$index"} "$@"
}
uv_install() { install_once with_uv "$@"; }

# Links build/deps/cuda to a CUDA 13 toolkit, or else to NVIDIA's own Python packages.
install_cuda() {
  [[ -e $DEPS/cuda/include/cuda.h ]] && return
  local root=${CUDA_HOME:-/usr/local/cuda}
  if ! [[ -x $root/bin/nvcc && -d $root/include/nvtx3 ]] ||
    ! [[ -f $root/include/cupti.h || -f $root/extras/CUPTI/include/cupti.h ]] ||
    ! grep -q 'define CUDA_VERSION 13' "$root/include/cuda.h"; then
    pip_install cuda13 --upgrade --target "$DEPS/cuda13" nvidia-cuda-cupti==13.0.85 \
      nvidia-nvtx==13.0.85 nvidia-cuda-runtime==13.0.96 nvidia-cuda-nvcc==13.0.88 \
      nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-cccl==13.0.85 \
      nvidia-cuda-profiler-api==13.0.85
    root=$DEPS/cuda13/nvidia/cu13
    ln -sfn lib "$root/lib64"
    ln -sfn libcudart.so.13 "$root/lib/libcudart.so"
  fi
  ln -sfn "$root" "$DEPS/cuda"
}

# The tests also run the one binary against the headers and library of CUPTI 12.
install_cupti12() {
  pip_install cuda12 --upgrade --target "$DEPS/cuda12" nvidia-cuda-cupti-cu12==12.4.127 \
    nvidia-cuda-runtime-cu12==12.4.127 nvidia-cuda-nvcc-cu12==12.4.131
}

# unpack_packages FOLDER "PACKAGE..." APT_OPTIONS...: unpacks packages that apt's own lists
# lack into FOLDER/files, and leaves apt's state alone.
unpack_packages() {
  local work=$1 packages=$2 file
  shift 2
  mkdir -p "$work/lists/partial"
  local apt=(apt-get -qq "$@" -o Dir::State::status=/dev/null -o "Dir::State::Lists=$work/lists"
    -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  # Third-party repositories often lack another architecture, which does not matter here.
  "${apt[@]}" update >"$work/apt.log" 2>&1 || true
  (cd "$work" && "${apt[@]}" download $packages) || fail "cannot fetch $packages: see $work/apt.log"
  for file in "$work"/*.deb; do dpkg-deb --extract "$file" "$work/files"; done
}

install_aarch64_zstd() {
  [[ -d $DEPS/aarch64 ]] && return
  local work=$DEPS/aarch64-download
  rm -rf "$work"
  unpack_packages "$work" libzstd-dev -o APT::Architecture=arm64 -o APT::Architectures=arm64
  mv "$work/files" "$DEPS/aarch64"
  rm -rf "$work"
}

# Boost.PFR came with Boost 1.75, and needs no other part of Boost. It is unpacked and not installed,
# because a newer Boost would displace Debian 12's default one, 1.74.
install_boost_pfr() {
  [[ -f /usr/include/boost/pfr/core.hpp || -d $DEPS/boost ]] && return
  command -v apt-get >/dev/null || return 0
  local work=$DEPS/boost-download package
  package=$(apt-cache pkgnames libboost1. | grep -x 'libboost[0-9.]*-dev' | sort -V | tail -1) || true
  rm -rf "$work"
  mkdir -p "$work"
  (cd "$work" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$package" &&
    dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards './usr/include/boost/pfr*') ||
    fail "apt has no Boost 1.75 or later. Run apt-get update, or put Boost.PFR in $DEPS/boost/include"
  mv "$work/usr" "$DEPS/boost"
  rm -rf "$work"
}

install_aarch64_tools() {
  install_system_packages g++-aarch64-linux-gnu qemu-user
  install_aarch64_zstd
}

install_build_dependencies() {
  mkdir -p "$DEPS"
  install_system_packages g++ make cmake ninja-build ccache pkg-config python3-venv libzstd-dev \
    libxxhash-dev libprotozero-dev libprotobuf-dev protobuf-compiler libdw-dev libfmt-dev \
    libcli11-dev libgtest-dev libgmock-dev nlohmann-json3-dev libsqlite3-dev zlib1g-dev \
    openmpi-bin libopenmpi-dev mpich libmpich-dev gfortran libunwind-dev libiberty-dev rapidjson-dev
  install_boost_pfr
  install_cuda
  install_cupti12
  install_web_libraries
}

install_test_dependencies() {
  install_system_packages clang-22 libclang-rt-22-dev clang-format-22 clang-tidy-22 libjemalloc2 \
    libtcmalloc-minimal4 git chromium fonts-dejavu-core strace procps libpython3-dev zstd iproute2
  install_aarch64_tools
  install_real_drivers
  uv_install tests pytest==8.4.2 pytest-timeout==2.4.0 pytest-xdist==3.8.0 ruff==0.14.0 \
    mypy==1.18.2 nvtx==0.2.15
  uv_install browser playwright==1.66.1
  uv_install gevent gevent==26.9.0 greenlet==3.5.6 zope-event==6.2 zope-interface==8.7
  # The tests need PyTorch's CUDA build, for its Kineto, CUPTI, NCCL and Triton. That build does not
  # load without all of NVIDIA's libraries.
  uv_install torch --no-compile torch==2.9.1 numpy==2.3.4 mpi4py==4.1.1 joblib==1.6.0
  uv_install oldest-nccl --upgrade --no-deps --target "$DEPS/oldest-nccl" nvidia-nccl-cu12==2.21.5
  install_web_linters
}
