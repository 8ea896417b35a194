# Debian's cross compiler. It finds the header-only libraries among the host's, and
# install_aarch64_tools in tools/setup/dependencies.sh fetches zstd.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_FIND_ROOT_PATH ${CMAKE_CURRENT_LIST_DIR}/../../build/deps/aarch64)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
