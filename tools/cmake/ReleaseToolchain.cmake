# The toolchain of wheels and tarballs: GCC for glibc 2.28, with every library from one folder.
# GPUPROF_RELEASE_DEPS in the environment names that folder, which is filled on first use.
get_filename_component(source ${CMAKE_CURRENT_LIST_DIR}/../.. ABSOLUTE)
set(deps ${source}/build/deps/release)
if(DEFINED ENV{GPUPROF_RELEASE_DEPS})
  set(deps $ENV{GPUPROF_RELEASE_DEPS})
endif()

get_property(is_trial GLOBAL PROPERTY IN_TRY_COMPILE)
if(NOT is_trial)
  # scikit-build-core sets Python_EXECUTABLE.
  execute_process(COMMAND ${Python_EXECUTABLE} ${source}/tools/setup/release_dependencies.py ${deps}
    RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "The dependencies of a release are missing; the reason is above.")
  endif()
endif()
file(REAL_PATH ${deps} deps)

set(GPUPROF_DEPS ${deps} CACHE PATH "")
set(GPUPROF_BUNDLE_FROM ${deps}/conda)
set(target ${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${GPUPROF_BUNDLE_FROM}/bin/${target}-gcc)
set(CMAKE_CXX_COMPILER ${GPUPROF_BUNDLE_FROM}/bin/${target}-g++)
set(CMAKE_FIND_ROOT_PATH ${GPUPROF_BUNDLE_FROM} ${GPUPROF_BUNDLE_FROM}/${target}/sysroot ${deps})
foreach(kind IN ITEMS INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

# Modules and conda environments set these, which would bring in the host's headers and libraries.
foreach(variable IN ITEMS CFLAGS CXXFLAGS LDFLAGS)
  unset(ENV{${variable}})
endforeach()
set(isolated env -u CPATH -u C_INCLUDE_PATH -u CPLUS_INCLUDE_PATH -u LIBRARY_PATH -u LD_RUN_PATH)
set(CMAKE_CXX_LINKER_LAUNCHER ${isolated})
set(CMAKE_C_COMPILER_LAUNCHER ${isolated})
set(CMAKE_CXX_COMPILER_LAUNCHER ${isolated})
# pip builds in a new folder each time, so the cache goes by relative paths.
find_program(CCACHE ccache)
if(CCACHE)
  list(APPEND CMAKE_CXX_COMPILER_LAUNCHER
    CCACHE_BASEDIR=${source} CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK=content
    CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()
