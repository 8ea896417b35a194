find_package(fmt REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(ZLIB REQUIRED)
find_library(LIBDW dw REQUIRED)
find_library(LIBELF elf REQUIRED)
find_library(LIBIBERTY iberty REQUIRED)  # For its demangler.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS read/*.cc analysis/*.cc export/*.cc)
add_library(viewer STATIC ${sources})
target_link_libraries(viewer
  PUBLIC trace_format fmt::fmt
  PRIVATE ${LIBDW} ${LIBELF} SQLite::SQLite3 ZLIB::ZLIB Threads::Threads ${LIBIBERTY})

include(${PROJECT_SOURCE_DIR}/tools/cmake/Page.cmake)
embed_page(viewer)
