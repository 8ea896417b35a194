# The programs that read our tables and stack files in the tests. Source dependencies.sh first.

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

# Jupyter's kernel and its runner of notebooks, without the debugger and the completer, which are
# most of their size. pandas and the few other packages that they need are in build/deps/hta.
install_notebook() {
  uv_install notebook --upgrade --no-compile --no-deps --target "$DEPS/notebook" nbclient==0.11.0 \
    ipykernel==7.4.0 ipython==9.19.1 asttokens==3.0.2 attrs==26.1.0 comm==0.2.3 executing==2.3.0 \
    fastjsonschema==2.22.3 ipython-pygments-lexers==1.2.0 jsonschema==4.26.0 \
    jsonschema-specifications==2025.9.1 jupyter-client==8.10.0 jupyter-core==5.9.1 \
    matplotlib-inline==0.2.2 nbformat==5.11.1 nest-asyncio2==1.7.4 pexpect==4.9.0 \
    platformdirs==4.16.0 prompt-toolkit==3.0.53 ptyprocess==0.7.0 pure-eval==0.2.4 pygments==2.21.1 \
    pyzmq==27.3.0 referencing==0.37.0 rpds-py==2026.9.1 stack-data==0.6.3 tornado==6.6.2 \
    traitlets==5.16.1 typing-extensions==4.16.0 wcwidth==0.9.6
}

install_table_consumers() {
  # `go tool pprof`, and Brendan Gregg's flamegraph.pl, which Debian ships with NYTProf.
  install_system_packages golang-go libdevel-nytprof-perl
  install_nsys
  install_notebook
}
