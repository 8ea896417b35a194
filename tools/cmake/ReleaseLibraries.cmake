# What differs in conda-forge's libraries from a distribution's.
set(additions ${CMAKE_CURRENT_LIST_DIR}/release)
include_directories(SYSTEM ${GPUPROF_BUNDLE_FROM}/include ${additions})
add_link_options(-static-libstdc++ -static-libgcc LINKER:--as-needed
  LINKER:-rpath-link,${GPUPROF_BUNDLE_FROM}/lib)

# GCC comes with a libiberty, but without its demangler's header.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libiberty.a
  OUTPUT_VARIABLE libiberty OUTPUT_STRIP_TRAILING_WHITESPACE)
set(LIBIBERTY ${libiberty} CACHE FILEPATH "")

# fmt comes only as a shared library, which would need a shared libstdc++. find_package keeps
# targets that exist.
add_library(static_fmt STATIC ${additions}/fmt.cc)
add_library(fmt::fmt ALIAS static_fmt)
add_library(fmt::fmt-header-only INTERFACE IMPORTED)
