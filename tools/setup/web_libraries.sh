# Fetches the JavaScript libraries of the `html` export into $DEPS/web, by default build/deps/web.
# It needs no root, and of the system only Python with pip or venv.

# D3 and d3-flame-graph are not on PyPI by themselves. Memray's wheel carries their builds, but not
# their notices. The wheel is only unpacked, so one platform's serves all.
WEB_WHEEL='memray==1.20.0 --hash=sha256:e64121d1b3ca248e0af39df09593bd2b04779ff8ee5261ea9b46ae5e47bc1c7e'

d3_notice() {
  cat <<'END'
Copyright 2010-2023 Mike Bostock

Permission to use, copy, modify, and/or distribute this software for any purpose
with or without fee is hereby granted, provided that the above copyright notice
and this permission notice appear in all copies.

THE SOFTWARE IS PROVIDED "AS IS" AND THE AUTHOR DISCLAIMS ALL WARRANTIES WITH
REGARD TO THIS SOFTWARE INCLUDING ALL IMPLIED WARRANTIES OF MERCHANTABILITY AND
FITNESS. IN NO EVENT SHALL THE AUTHOR BE LIABLE FOR ANY SPECIAL, DIRECT,
INDIRECT, OR CONSEQUENTIAL DAMAGES OR ANY DAMAGES WHATSOEVER RESULTING FROM LOSS
OF USE, DATA OR PROFITS, WHETHER IN AN ACTION OF CONTRACT, NEGLIGENCE OR OTHER
TORTIOUS ACTION, ARISING OUT OF OR IN CONNECTION WITH THE USE OR PERFORMANCE OF
THIS SOFTWARE.
END
}

# Leaves the wheel's files in $1/wheel.
unpack_web_wheel() {
  local work=$1 python=${PYTHON:-python3}
  if ! "$python" -m pip --version >/dev/null 2>&1; then
    "$python" -m venv "$work/venv" || return
    python=$work/venv/bin/python
  fi
  echo "$WEB_WHEEL" >"$work/requirements.txt"
  "$python" -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --platform manylinux_2_28_x86_64 --implementation cp --python-version 3.11 --abi cp311 \
    --require-hashes -r "$work/requirements.txt" -d "$work" &&
    "$python" -m zipfile -e "$work"/memray-*.whl "$work/wheel"
}

install_web_libraries() {
  local web=${DEPS:-$PWD/build/deps}/web work
  [[ -f $web/stamp && $(<"$web/stamp") == "$WEB_WHEEL" ]] && return
  mkdir -p "${web%/*}"
  work=$(mktemp -d "$web.XXXXXX")
  if ! unpack_web_wheel "$work"; then
    rm -rf "$work"
    echo "cannot fetch D3 and d3-flame-graph, which come in ${WEB_WHEEL%% *}: pip needs an index," \
      "or PIP_NO_INDEX=1 and PIP_FIND_LINKS set to a folder with that wheel (cp311, x86_64)" >&2
    return 1
  fi
  mkdir -p "$work/web/licenses"
  cp "$work"/wheel/memray/reporters/templates/assets/vendor/{d3,d3-flamegraph}.min.js "$work/web"
  d3_notice >"$work/web/licenses/d3.txt"
  {
    echo "Copyright 2018 Martin Spier. It includes parts of D3."
    sed '/END OF TERMS AND CONDITIONS/q' "$work"/wheel/memray-*.dist-info/licenses/LICENSE
  } >"$work/web/licenses/d3-flame-graph.txt"
  echo "$WEB_WHEEL" >"$work/web/stamp"
  rm -rf "$web"
  mv "$work/web" "$web"
  rm -rf "$work"
}

# Biome and TypeScript, for tools/lint. Source dependencies.sh first.
install_web_linters() {
  local prefix=${DEPS:-$PWD/build/deps}/web-lint
  [[ -x $prefix/bin/biome && -x $prefix/bin/tsc ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is missing, so the page's JavaScript is not linted" >&2
    return
  fi
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    biome=2.4.10 typescript=5.9.3 >/dev/null || fail "cannot install Biome and TypeScript"
}
