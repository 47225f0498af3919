# The WebGPU back end. Only wgpu-native's headers are needed to build; its library is loaded at run
# time. Sets KILN_HAS_WEBGPU, and KILN_WGPU_LIBRARY to the library's path if there is one.
set(KILN_WGPU_DIR "" CACHE PATH "wgpu-native's folder, which holds include/ and lib/")
option(KILN_REQUIRE_WEBGPU "Fail if wgpu-native is missing" OFF)

set(wgpu_roots ${KILN_WGPU_DIR} ${PROJECT_SOURCE_DIR}/.deps/wgpu)
find_path(KILN_WEBGPU_INCLUDE webgpu.h HINTS ${wgpu_roots}
          PATH_SUFFIXES include include/webgpu webgpu)
find_path(KILN_WGPU_INCLUDE wgpu.h HINTS ${wgpu_roots}
          PATH_SUFFIXES include include/webgpu include/wgpu webgpu wgpu)
set(wgpu_name ${CMAKE_SHARED_LIBRARY_PREFIX}wgpu_native${CMAKE_SHARED_LIBRARY_SUFFIX})
find_library(KILN_WGPU_LIBRARY ${wgpu_name} HINTS ${wgpu_roots} PATH_SUFFIXES lib)
mark_as_advanced(KILN_WEBGPU_INCLUDE KILN_WGPU_INCLUDE)

if(KILN_REQUIRE_WEBGPU AND NOT (KILN_WEBGPU_INCLUDE AND KILN_WGPU_INCLUDE AND KILN_WGPU_LIBRARY))
  message(FATAL_ERROR "wgpu-native (webgpu.h, wgpu.h and its library) was not found; set KILN_WGPU_DIR")
endif()

set(webgpu_folder ${PROJECT_SOURCE_DIR}/src/backend/webgpu)
if(NOT KILN_WEBGPU_INCLUDE OR NOT KILN_WGPU_INCLUDE)
  set(wgpu_fault "wgpu-native's headers were not found")
else()
  include(${CMAKE_CURRENT_LIST_DIR}/vendor_headers.cmake)
  kiln_try_headers(wgpu_fault INCLUDES ${KILN_WEBGPU_INCLUDE} ${KILN_WGPU_INCLUDE}
    SOURCES ${webgpu_folder}/device.c ${webgpu_folder}/queue.c)
  if(wgpu_fault)
    set(wgpu_fault "wgpu-native's headers are not those of version 27 (${wgpu_fault})")
  endif()
endif()
if(wgpu_fault)
  if(KILN_REQUIRE_WEBGPU)
    message(FATAL_ERROR "${wgpu_fault}; set KILN_WGPU_DIR")
  endif()
  message(STATUS "${wgpu_fault}: building without the WebGPU back end")
  set(KILN_HAS_WEBGPU OFF)
  list(APPEND absent_backends KN_WITHOUT_WEBGPU)
  return()
endif()
set(KILN_HAS_WEBGPU ON)

file(GLOB_RECURSE wgsl_files CONFIGURE_DEPENDS ${webgpu_folder}/wgsl/*.wgsl)
set(wgsl_source ${PROJECT_BINARY_DIR}/generated/wgsl.c)
add_custom_command(
  OUTPUT ${wgsl_source}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${webgpu_folder}/wgsl -DEXTENSION=wgsl -DOUTPUT=${wgsl_source}
          -P ${CMAKE_CURRENT_LIST_DIR}/embed_text.cmake
  DEPENDS ${wgsl_files} ${CMAKE_CURRENT_LIST_DIR}/embed_text.cmake
  COMMENT "Embedding the WGSL templates"
  VERBATIM)

file(GLOB webgpu_sources CONFIGURE_DEPENDS ${webgpu_folder}/*.c
     ${PROJECT_SOURCE_DIR}/src/backend/codegen/*.c)
target_sources(kiln_core_objects PRIVATE ${webgpu_sources} ${wgsl_source})

set(wgpu_build_path "")
if(KILN_WGPU_LIBRARY)
  set(wgpu_build_path ${KILN_WGPU_LIBRARY})
endif()
target_include_directories(kiln_core_objects SYSTEM PRIVATE ${KILN_WEBGPU_INCLUDE}
                           ${KILN_WGPU_INCLUDE})
set_property(SOURCE ${webgpu_folder}/library.c APPEND PROPERTY COMPILE_DEFINITIONS
             KN_WGPU_NAME="${wgpu_name}" KN_WGPU_BUILD_PATH="${wgpu_build_path}")
