# The software that tools/test-hosts and tools/test-cluster run. Source dependencies.sh first.

with_micromamba() {
  local prefix=$1
  shift
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

# with_test_suite VERSION SUITE: conda-forge's Python lacks CPython's tests. They come from the
# release of Debian that has the same version.
with_test_suite() {
  local series=${1%.*} prefix=$DEPS/hosts/python${1%.*} work=$DEPS/hosts/download mirror
  with_micromamba "$prefix" "python=$1"
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  rm -rf "$work"
  mkdir -p "$work"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >"$work/list"
  unpack_packages "$work" "libpython$series-testsuite libpython$series-stdlib" \
    -o "Dir::Etc::SourceList=$work/list" -o Dir::Etc::SourceParts=/dev/null
  cp -R "$work/files/usr/lib/python$series/test" "$prefix/lib/python$series"
  rm -rf "$work"
}

install_hosts() {
  install_system_packages iproute2 default-jdk-headless nodejs golang-go rustc
  # Debian's package would start a server of its own.
  install_once with_micromamba hosts-postgresql "$DEPS/hosts/postgresql" postgresql=17
  install_once with_test_suite hosts-python3.11 3.11.2 bookworm
  install_once with_test_suite hosts-python3.13 3.13.5 trixie
}
