# What makes compiling quick: the compiler's cache, precompiled headers and unity builds.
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

# Sets `plain` to the absolute paths of a target's sources, but for those that are generated or have
# flags of their own. These go to `special`.
function(sources_of target plain special)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(listed ${target} SOURCES)
  set(plain_sources "")
  set(special_sources "")
  foreach(source IN LISTS listed)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder} NORMALIZE)
    cmake_path(IS_PREFIX PROJECT_BINARY_DIR ${source} is_generated)
    get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    get_source_file_property(macros ${source} TARGET_DIRECTORY ${target} COMPILE_DEFINITIONS)
    if(is_generated OR options OR macros)
      list(APPEND special_sources ${source})
    else()
      list(APPEND plain_sources ${source})
    endif()
  endforeach()
  set(${plain} ${plain_sources} PARENT_SCOPE)
  set(${special} ${special_sources} PARENT_SCOPE)
endfunction()

# precompile_headers(TARGET [<header>...]) precompiles the usual standard headers and the given ones.
# Give it no header of the project, since an edit to one would compile the whole target again.
function(precompile_headers target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <atomic> <cstring> <functional> <memory> <mutex> <optional> <span> <string>
    <unordered_map> <vector> ${ARGN})
  # GCC cannot use the result for a source with options of its own, such as -fno-exceptions.
  sources_of(${target} sources special)
  if(special)
    set_source_files_properties(${special} TARGET_DIRECTORY ${target}
      PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

# unite_sources(TARGET...) compiles each target's sources in the groups that tools/unity.py finds.
# An edit then costs a new configuration and a whole group. A source with flags of its own stays alone.
function(unite_sources)
  set(script ${PROJECT_SOURCE_DIR}/tools/unity.py)
  foreach(target IN LISTS ARGN)
    if(NOT TARGET ${target})
      continue()
    endif()
    find_package(Python REQUIRED QUIET COMPONENTS Interpreter)
    sources_of(${target} sources special)
    execute_process(COMMAND ${Python_EXECUTABLE} ${script} ${sources}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      OUTPUT_VARIABLE groups OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    string(REPLACE "\n" ";" groups "${groups}")
    list(POP_BACK groups inputs)
    string(REPLACE "|" ";" inputs "${inputs}")
    list(TRANSFORM inputs PREPEND ${PROJECT_SOURCE_DIR}/)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script} ${inputs})
    foreach(group IN LISTS groups)
      string(REPLACE "|" ";" group "${group}")
      list(GET group 0 first)
      string(MAKE_C_IDENTIFIER ${first} name)
      list(TRANSFORM group PREPEND ${PROJECT_SOURCE_DIR}/)
      set_source_files_properties(${group} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${name})
    endforeach()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
      DISABLE_PRECOMPILE_HEADERS ON)  # A group reads its headers only once anyway.
    # A local variable may well have the name of a constant in another file.
    target_compile_options(${target} PRIVATE -Wno-shadow $<$<CXX_COMPILER_ID:GNU>:-Wshadow=local>)
  endforeach()
endfunction()
