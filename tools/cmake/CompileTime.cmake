# What makes compiling quick: the compiler's cache, and precompiled headers.
find_program(CCACHE ccache)
if(CCACHE)
  # Without this sloppiness, ccache caches nothing that uses a precompiled header. Its depend mode
  # spares a run of the preprocessor on each miss.
  set(cached env CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_DEPEND=1 ${CCACHE})
  foreach(language IN ITEMS C CXX)
    if(NOT CMAKE_${language}_COMPILER_LAUNCHER)
      set(CMAKE_${language}_COMPILER_LAUNCHER ${cached})
    endif()
  endforeach()
endif()

# precompile_headers(TARGET [<header>...]) precompiles the usual standard headers and the given ones.
# Give it no header of the project, since an edit to one would compile the whole target again.
function(precompile_headers target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <cstring> <filesystem> <functional> <map> <memory> <mutex> <optional> <set>
    <span> <string> <unordered_map> <vector> ${ARGN})
endfunction()
