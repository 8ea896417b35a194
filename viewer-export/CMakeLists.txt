find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(ZLIB REQUIRED)
find_path(BOOST_PFR_INCLUDE boost/pfr/core.hpp REQUIRED PATHS ${GPUPROF_DEPS}/boost/include)
find_path(RAPIDJSON_INCLUDE rapidjson/reader.h REQUIRED)
find_library(LIBDW dw REQUIRED)
find_library(LIBELF elf REQUIRED)
find_library(LIBIBERTY iberty REQUIRED)  # For its demangler.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(viewer STATIC ${sources})
target_include_directories(viewer SYSTEM PUBLIC ${BOOST_PFR_INCLUDE})
target_link_libraries(viewer
  PUBLIC trace_format fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE ${LIBDW} ${LIBELF} SQLite::SQLite3 ZLIB::ZLIB Threads::Threads ${LIBIBERTY})
precompile_headers(viewer <filesystem> <fmt/core.h> <map> <set>)
# A switch with no default must name every value, so that a new kind cannot be forgotten.
target_compile_options(viewer PRIVATE -Werror=switch)

# No library replaces a function of a program, so GCC may inline them although the code is relocatable.
target_compile_options(viewer PUBLIC -fno-semantic-interposition)
target_compile_options(viewer PUBLIC -fopenmp-simd)  # It needs no runtime.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Events are small structs, which are copied just after their members were written. GCC would do
  # that with string instructions and wide loads, both of which stall. This adds no instruction set:
  # processors without PREFETCHW take it for a no-op.
  target_compile_options(viewer PRIVATE
    -mprfchw -mtune=skylake -fno-tree-slp-vectorize --param=sra-max-scalarization-size-Ospeed=128)
endif()

include(${PROJECT_SOURCE_DIR}/tools/cmake/Page.cmake)
embed_page(viewer)
