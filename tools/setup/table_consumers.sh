# The programs that read our SQLite, pprof and stack files in the tests. Source dependencies.sh first.

# Leaves Nsight Systems at build/deps/nsys/nsys. conda-forge ships it inside Nsight Compute.
install_nsys() {
  [[ -x $DEPS/nsys/nsys ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is missing, so Nsight Systems is not installed and its tests are skipped" >&2
    return
  fi
  local prefix=$DEPS/nsys/package
  rm -rf "$DEPS/nsys"
  # Only its graphical programs need the dependencies.
  micromamba create --quiet --yes --no-deps --prefix "$prefix" --override-channels \
    --channel conda-forge nsight-compute=2026.1 >/dev/null || fail "cannot install nsight-compute"
  local found=("$prefix"/nsight-compute*/host/target-linux-*/nsys)
  [[ -x ${found[0]} ]] || fail "there is no nsys under $prefix"
  ln -sr "${found[0]}" "$DEPS/nsys/nsys"
}

install_table_consumers() {
  # `go tool pprof`, and Brendan Gregg's flamegraph.pl, which Debian ships with NYTProf.
  install_system_packages golang-go libdevel-nytprof-perl
  install_nsys
}
