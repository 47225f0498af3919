# Test-compiles a GPU back end against the headers that were found (NVIDIA's or wgpu-native's), so
# that an unsuitable version costs only that back end, never the whole build.
include_guard()

# kiln_try_headers(RESULT SOURCES file... INCLUDES folder...): sets RESULT to the compiler's first
# error in those sources, or to "" if they compile.
function(kiln_try_headers result)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;INCLUDES")
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  set(folders ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${arg_INCLUDES})
  try_compile(kiln_headers_fit ${PROJECT_BINARY_DIR}/vendor-headers SOURCES ${arg_SOURCES}
    CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${folders}" COMPILE_DEFINITIONS -D_GNU_SOURCE -w
    OUTPUT_VARIABLE output)
  set(fault "")
  if(NOT kiln_headers_fit)
    string(REGEX MATCH "error: [^\n;]*" fault "${output} error: unknown")
  endif()
  unset(kiln_headers_fit CACHE)
  set(${result} "${fault}" PARENT_SCOPE)
endfunction()
