find_package(fmt REQUIRED)
find_package(ZLIB REQUIRED)
find_library(LIBDW dw REQUIRED)
find_library(LIBELF elf REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS read/*.cc analysis/*.cc export/*.cc)
add_library(viewer STATIC ${sources})
# Only the demangler comes from libsupc++; libstdc++ stands first to supply the rest.
target_link_libraries(viewer
  PUBLIC trace_format fmt::fmt
  PRIVATE ${LIBDW} ${LIBELF} ZLIB::ZLIB Threads::Threads stdc++ supc++)
