# The WebGPU back end. Only wgpu-native's headers are needed to build; its library is loaded at run
# time. Sets KILN_HAS_WEBGPU, and KILN_WGPU_LIBRARY to the library's path if there is one.
set(KILN_WGPU_DIR "" CACHE PATH "wgpu-native's folder, which holds include/ and lib/")
option(KILN_REQUIRE_WEBGPU "Fail if wgpu-native is missing" OFF)

set(wgpu_roots ${KILN_WGPU_DIR} ${PROJECT_SOURCE_DIR}/.deps/wgpu)
find_path(KILN_WEBGPU_INCLUDE webgpu.h HINTS ${wgpu_roots}
          PATH_SUFFIXES include include/webgpu webgpu)
find_path(KILN_WGPU_INCLUDE wgpu.h HINTS ${wgpu_roots}
          PATH_SUFFIXES include include/webgpu include/wgpu webgpu wgpu)
find_library(KILN_WGPU_LIBRARY ${CMAKE_SHARED_LIBRARY_PREFIX}wgpu_native${CMAKE_SHARED_LIBRARY_SUFFIX}
             HINTS ${wgpu_roots} PATH_SUFFIXES lib)
mark_as_advanced(KILN_WEBGPU_INCLUDE KILN_WGPU_INCLUDE)

if(KILN_REQUIRE_WEBGPU AND NOT (KILN_WEBGPU_INCLUDE AND KILN_WGPU_INCLUDE AND KILN_WGPU_LIBRARY))
  message(FATAL_ERROR "wgpu-native (webgpu.h, wgpu.h and its library) was not found; set KILN_WGPU_DIR")
endif()

set(webgpu_folder ${PROJECT_SOURCE_DIR}/src/backend/webgpu)
set(KILN_HAS_WEBGPU OFF)
target_sources(kiln_core_objects PRIVATE ${webgpu_folder}/absent.c)
