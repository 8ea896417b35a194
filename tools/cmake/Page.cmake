# Puts the page of the `html` export together, and adds it to `target` as text.
function(embed_page target)
  set(html ${PROJECT_SOURCE_DIR}/viewer-export/export/html)
  set(web ${GPUPROF_DEPS}/web)
  if(NOT EXISTS ${web}/d3.min.js)
    message(FATAL_ERROR "${web} lacks the JavaScript libraries. Run tools/build, or "
      "install_web_libraries from tools/setup/web_libraries.sh.")
  endif()

  function(read_joined variable)
    set(joined "")
    foreach(file IN LISTS ARGN)
      file(READ ${file} text)
      string(APPEND joined "${text}\n")
    endforeach()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
    set(${variable} "${joined}" PARENT_SCOPE)
  endfunction()

  read_joined(libraries ${web}/d3.min.js ${web}/d3-flamegraph.min.js)
  read_joined(d3_notice ${web}/licenses/d3.txt)
  read_joined(flame_graph_notice ${web}/licenses/d3-flame-graph.txt)
  read_joined(own_notice ${PROJECT_SOURCE_DIR}/LICENSE)
  read_joined(style ${html}/page/page.css)

  # Our modules become one, so their top-level names must differ. main.js starts the work.
  file(GLOB modules CONFIGURE_DEPENDS ${html}/page/*.js)
  list(REMOVE_ITEM modules ${html}/page/main.js)
  read_joined(script ${modules} ${html}/page/main.js)
  string(REGEX REPLACE "\nimport [^;]*;" "" script "\n${script}")
  string(REPLACE "\nexport " "\n" script "${script}")

  read_joined(page ${html}/page/page.html)
  string(CONFIGURE "${page}" page @ONLY)
  configure_file(${html}/page.cc.in generated/page.cc @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated/page.cc)
endfunction()
