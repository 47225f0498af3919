# The CUDA back end. Only NVIDIA's headers are needed to build; the libraries are loaded at run
# time. Sets KILN_HAS_CUDA, and KILN_CUDA_INCLUDES to the headers' folders.
set(KILN_CUDA_DIR "" CACHE PATH "A CUDA toolkit's folder, which holds include/")
option(KILN_REQUIRE_CUDA "Fail if NVIDIA's headers, or for the tests NVRTC or tcc, are missing" OFF)

set(cuda_roots ${KILN_CUDA_DIR} ${PROJECT_SOURCE_DIR}/.deps/cuda $ENV{CUDA_HOME} /usr/local/cuda)
set(KILN_CUDA_INCLUDES "")
set(missing_headers "")
foreach(header cuda nvrtc cublasLt cudnn)
  find_path(KILN_${header}_INCLUDE ${header}.h HINTS ${cuda_roots} PATH_SUFFIXES include)
  mark_as_advanced(KILN_${header}_INCLUDE)
  if(KILN_${header}_INCLUDE)
    list(APPEND KILN_CUDA_INCLUDES ${KILN_${header}_INCLUDE})
  else()
    string(APPEND missing_headers " ${header}.h")
  endif()
endforeach()

set(cuda_folder ${PROJECT_SOURCE_DIR}/src/backend/cuda)
if(missing_headers)
  set(cuda_fault "Not found:${missing_headers}")
else()
  include(${CMAKE_CURRENT_LIST_DIR}/vendor_headers.cmake)
  kiln_try_headers(cuda_fault INCLUDES ${KILN_CUDA_INCLUDES}
    SOURCES ${cuda_folder}/launch.c ${cuda_folder}/libraries/cublas.c
            ${cuda_folder}/libraries/cudnn.c)
  if(cuda_fault)
    set(cuda_fault "NVIDIA's headers are too old or incomplete (${cuda_fault})")
  endif()
endif()
if(cuda_fault)
  set(cuda_advice "Run scripts/fetch_cuda.sh, or set KILN_CUDA_DIR.")
  if(KILN_REQUIRE_CUDA)
    message(FATAL_ERROR "${cuda_fault}. ${cuda_advice}")
  endif()
  message(STATUS "Building without the CUDA back end. ${cuda_fault}. ${cuda_advice}")
  # So that the next run of CMake finds better ones.
  foreach(header cuda nvrtc cublasLt cudnn)
    unset(KILN_${header}_INCLUDE CACHE)
  endforeach()
  set(KILN_HAS_CUDA OFF)
  list(APPEND absent_backends KN_WITHOUT_CUDA)
  return()
endif()
set(KILN_HAS_CUDA ON)

# Each NAME.cu of these folders becomes the string kn_cu_NAME.
foreach(folder codegen/cu codegen/product/cu warp/cu attention/cu recurrence/cu libraries/cu tune/cu)
  file(GLOB templates CONFIGURE_DEPENDS ${cuda_folder}/${folder}/*.cu)
  string(REPLACE "/" "_" name ${folder})
  set(embedded ${PROJECT_BINARY_DIR}/generated/${name}.c)
  add_custom_command(
    OUTPUT ${embedded}
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${cuda_folder}/${folder} -DEXTENSION=cu -DOUTPUT=${embedded}
            -P ${CMAKE_CURRENT_LIST_DIR}/embed_text.cmake
    DEPENDS ${templates} ${cuda_folder}/${folder} ${CMAKE_CURRENT_LIST_DIR}/embed_text.cmake
    COMMENT "Embedding the CUDA templates of ${folder}"
    VERBATIM)
  target_sources(kiln_core_objects PRIVATE ${embedded})
endforeach()

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${cuda_folder}/*.c)
file(GLOB codegen_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/codegen/*.c)
target_sources(kiln_core_objects PRIVATE ${cuda_sources} ${codegen_sources})
list(REMOVE_DUPLICATES KILN_CUDA_INCLUDES)
list(REMOVE_ITEM KILN_CUDA_INCLUDES ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM KILN_CUDA_INCLUDES PREPEND -isystem OUTPUT_VARIABLE cuda_options)
set_property(SOURCE ${cuda_sources} APPEND PROPERTY COMPILE_OPTIONS ${cuda_options})

get_filename_component(cuda_root ${KILN_nvrtc_INCLUDE} DIRECTORY)
set_property(SOURCE ${cuda_folder}/driver.c APPEND PROPERTY COMPILE_DEFINITIONS
             KN_CUDA_BUILD_PATH="${cuda_root}/lib64:${cuda_root}/lib")
