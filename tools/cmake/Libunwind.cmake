# The part of libunwind's remote interface that inject/unwind/libunwind_step.cc uses, as the static
# library `remote_unwind`. It is compiled here because packaged archives are not position-independent,
# and bring the local unwinder with its locks and its pipe.
set(GPUPROF_LIBUNWIND_URL "$ENV{GPUPROF_LIBUNWIND_URL}" CACHE STRING "Where libunwind's source is")
set(libunwind_templates libunwind.h libunwind-common.h tdep/libunwind_i.h)

function(fetch_libunwind version hash folder)
  file(LOCK ${folder}.lock GUARD FUNCTION)  # Checkouts may share their dependencies.
  if(EXISTS ${folder})
    return()
  endif()
  # Debian's source package holds the release unchanged, and a site's mirror is often all there is.
  execute_process(COMMAND apt-get indextargets --no-release-info --format "$(REPO_URI)"
    OUTPUT_VARIABLE mirrors ERROR_QUIET)
  string(REGEX MATCHALL "http[^\n]*/debian/" urls "${mirrors}")
  list(REMOVE_DUPLICATES urls)
  list(TRANSFORM urls APPEND pool/main/libu/libunwind/libunwind_${version}.orig.tar.gz)
  set(release libunwind-${version})
  list(APPEND urls https://github.com/libunwind/libunwind/releases/download/v${version}/${release}.tar.gz)
  if(GPUPROF_LIBUNWIND_URL)
    set(urls ${GPUPROF_LIBUNWIND_URL})
  endif()
  set(work ${folder}.unfinished)
  foreach(url IN LISTS urls)
    file(DOWNLOAD ${url} ${work}/source.tar.gz INACTIVITY_TIMEOUT 30 STATUS ignored)
    file(SHA256 ${work}/source.tar.gz found)
    if(found STREQUAL hash)
      file(ARCHIVE_EXTRACT INPUT ${work}/source.tar.gz DESTINATION ${work})
      # The release comes with these as they were configured for x86-64.
      list(TRANSFORM libunwind_templates PREPEND ${work}/${release}/include/ OUTPUT_VARIABLE stale)
      file(REMOVE ${stale})
      file(RENAME ${work}/${release} ${folder})
      break()
    endif()
  endforeach()
  file(REMOVE_RECURSE ${work})
  if(NOT EXISTS ${folder})
    list(JOIN urls "\n  " tried)
    message(FATAL_ERROR "cannot fetch ${release}.tar.gz, with the SHA-256 ${hash}, from:\n  ${tried}\n"
      "Set GPUPROF_LIBUNWIND_URL to the URL of a copy, which may start with file://")
  endif()
endfunction()

function(add_libunwind)
  set(PKG_MAJOR 1)
  set(PKG_MINOR 8)
  set(PKG_EXTRA 1)
  set(version ${PKG_MAJOR}.${PKG_MINOR}.${PKG_EXTRA})
  set(source ${GPUPROF_DEPS}/libunwind-${version})
  fetch_libunwind(${version} ddf0e32dd5fafe5283198d37e4bf9decf7ba1770b6e7e006c33e6df79e6a6157 ${source})
  set(LIBUNWIND_LICENSE ${source}/COPYING PARENT_SCOPE)

  set(arch ${CMAKE_SYSTEM_PROCESSOR})
  set(generated ${PROJECT_BINARY_DIR}/libunwind)
  foreach(header IN LISTS libunwind_templates)
    configure_file(${source}/include/${header}.in ${generated}/${header} @ONLY)
  endforeach()
  file(CONFIGURE OUTPUT ${generated}/config.h CONTENT [[
#define HAVE_ELF_H 1
#define HAVE_ENDIAN_H 1
#define HAVE_LINK_H 1
#define PACKAGE_STRING "libunwind @version@"
#define PACKAGE_BUGREPORT ""
]] @ONLY)

  # A damaged table must not crash the program. It could name a register beyond the end of an
  # array, or divide the least number by -1.
  function(patch name old new)
    file(READ ${source}/src/dwarf/${name} text)
    string(REPLACE "${old}" "${new}" text "${text}")
    file(WRITE ${generated}/${name}.new "${text}")
    file(COPY_FILE ${generated}/${name}.new ${generated}/${name} ONLY_IF_DIFFERENT)
  endfunction()
  patch(Gparser.c "new_loc[rs->reg.val[i]]"
    "rs->reg.val[i] < DWARF_NUM_PRESERVED_REGS ? new_loc[rs->reg.val[i]] : DWARF_NULL_LOC")
  patch(Gexpr.c "sword (as, tmp2) / sword (as, tmp1)"
    "tmp1 + 1 == 0 ? -tmp2 : sword (as, tmp2) / sword (as, tmp1)")

  # mi/mempool.c is left out, since it takes locks.
  set(files
    dwarf/Gfde.c dwarf/Gfind_proc_info-lsb.c dwarf/Gpe.c dwarf/global.c
    mi/Gdyn-extract.c mi/Gdyn-remote.c mi/Gfind_dynamic_proc_info.c mi/Gget_accessors.c
    mi/Gget_reg.c mi/Gput_dynamic_unwind_info.c mi/flush_cache.c mi/init.c
    ${arch}/Gapply_reg_state.c ${arch}/Gcreate_addr_space.c ${arch}/Gglobal.c ${arch}/Ginit.c
    ${arch}/Ginit_remote.c ${arch}/Greg_states_iterate.c ${arch}/Gregs.c ${arch}/Gstash_frame.c)
  if(arch STREQUAL x86_64)
    list(APPEND files x86_64/Gos-linux.c)
  endif()
  list(TRANSFORM files PREPEND ${source}/src/)
  add_library(remote_unwind STATIC ${files} ${generated}/Gparser.c ${generated}/Gexpr.c)
  target_compile_definitions(remote_unwind PUBLIC UNW_REMOTE_ONLY PRIVATE HAVE_CONFIG_H _GNU_SOURCE NDEBUG)
  # These must come before a release's other headers, among which elfutils has a dwarf.h too.
  target_include_directories(remote_unwind SYSTEM BEFORE PUBLIC ${generated} ${source}/include)
  target_include_directories(remote_unwind SYSTEM PRIVATE ${source}/src ${source}/include/tdep-${arch})
  target_compile_options(remote_unwind PRIVATE
    -w -g0 -fvisibility=hidden -ffunction-sections -fdata-sections -fno-sanitize=undefined)
  set_target_properties(remote_unwind PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

add_libunwind()
