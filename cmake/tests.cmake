# Each tests/AREA/test_NAME.c is a cmocka program, linked with the other sources of its folder.
# Each tests/AREA/test_NAME.sh is a script. A test has the label AREA and the label of its device.

if(NOT KILN_WITH_GPU)
  message(FATAL_ERROR "The whole suite needs KILN_WITH_GPU; KILN_CORE_ONLY builds the core's tests.")
endif()
enable_testing()
pkg_check_modules(KILN_CMOCKA REQUIRED QUIET IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(kiln_test_support STATIC ${support_sources})
target_include_directories(kiln_test_support PUBLIC tests)
target_include_directories(kiln_test_support SYSTEM PUBLIC ${KILN_LINKED_INCLUDE_DIRS})
target_compile_definitions(kiln_test_support PUBLIC
  KILN_TEST_DATA="${PROJECT_SOURCE_DIR}/tests" KILN_BUILD_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(kiln_test_support PUBLIC kiln_static PkgConfig::KILN_CMOCKA)

# Mesa warns at every start without XDG_RUNTIME_DIR.
set(test_environment XDG_RUNTIME_DIR=${PROJECT_BINARY_DIR})
# The tests' shaders take lavapipe longer to optimise than to run.
list(APPEND test_environment GALLIVM_PERF=nopt)
list(APPEND test_environment KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
list(APPEND test_environment
  LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/webgpu/lsan.supp:print_suppressions=0)
if(KILN_REQUIRE_WEBGPU)
  list(APPEND test_environment KILN_REQUIRE_WEBGPU=1)
endif()

# These areas compare each template's instance with a fresh compile. That would upset the tests that
# count allocations or time planning.
set(checks_templates ops library random nn onnx)

function(kiln_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;LABELS;SETTINGS")
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  list(GET arg_LABELS 0 area)
  if(area IN_LIST checks_templates OR name MATCHES "^test_scan_(bodies|random)")
    list(APPEND arg_SETTINGS KILN_CHECK_TEMPLATES=1)
  endif()
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 600
    ENVIRONMENT "${test_environment};${arg_SETTINGS}")
endfunction()

# Runs its arguments if the device is there, else reports a skip.
add_executable(with_device tests/tools/with_device.c)
target_link_libraries(with_device PRIVATE kiln_static)

function(kiln_add_device_test device program area suffix)
  kiln_add_test(${program}.${suffix} COMMAND with_device $<TARGET_FILE:${program}>
    LABELS ${area} ${device} SETTINGS KILN_DEVICE=${device} ${ARGN})
  set_tests_properties(${program}.${suffix} PROPERTIES SKIP_RETURN_CODE 77)
  if(suffix MATCHES "^webgpu-")
    set_property(TEST ${program}.${suffix} APPEND PROPERTY LABELS rerun)
  endif()
endfunction()

include(cmake/cuda_emulator.cmake)

function(kiln_add_emulated_test program area suffix)
  # The others have one thread, and are slow under TSan.
  if(emulator_settings AND (program STREQUAL "test_threads" OR NOT KILN_SANITIZE MATCHES "thread"))
    kiln_add_test(${program}.${suffix} COMMAND ${program}
      LABELS ${area} emulated SETTINGS ${emulator_settings} ${ARGN})
  endif()
endfunction()

# These run on every back end, fused and unfused: whole areas, and single programs.
set(portable ops library random engine resources nn test_module_weights test_embedded)
set(emulated ops random test_steps test_threads test_serving test_custom_ops test_debugging
    test_scan_bodies test_scan_random test_scan_uses test_scan_failures test_experts)

file(GLOB areas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests tests/*/test_*.c)
list(TRANSFORM areas REPLACE "/.*" "")
list(REMOVE_DUPLICATES areas)
if(KILN_HAS_WEBGPU)
  target_include_directories(kiln_test_support SYSTEM PUBLIC ${KILN_WEBGPU_INCLUDE} ${KILN_WGPU_INCLUDE})
  target_compile_definitions(kiln_test_support PUBLIC KILN_HAS_WEBGPU)
endif()
if(KILN_HAS_CUDA)
  target_include_directories(kiln_test_support SYSTEM PUBLIC ${KILN_CUDA_INCLUDES})
else()
  list(FILTER areas EXCLUDE REGEX "^cuda")
endif()
foreach(area ${areas})
  file(GLOB programs tests/${area}/test_*.c)
  file(GLOB shared_sources CONFIGURE_DEPENDS tests/${area}/*.c tests/${area}/ops/*.c)
  list(REMOVE_ITEM shared_sources ${programs})
  if(area STREQUAL "fuzz")
    list(APPEND shared_sources tests/learner/toy_run.c)
  elseif(area STREQUAL "resources")
    list(APPEND shared_sources tests/engine/probe.c)
  endif()
  set(links kiln_test_support)
  if(shared_sources)
    add_library(kiln_${area}_test_objects OBJECT ${shared_sources})
    target_link_libraries(kiln_${area}_test_objects PRIVATE kiln_test_support)
    list(APPEND links kiln_${area}_test_objects)
  endif()

  foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${links})
    if(area IN_LIST emulated OR name IN_LIST emulated)
      # An old GPU, with no tensor cores for f32 and no instructions for bf16.
      set(old_gpu KILN_EMULATOR_CAPABILITY=75)
      if(area STREQUAL "random")
        # Also a tiny one, on which small tensors take the paths of large ones.
        list(APPEND old_gpu KILN_EMULATOR_THREADS=2)
      endif()
      kiln_add_emulated_test(${name} ${area} emulated ${old_gpu})
    endif()
    if(area STREQUAL "cuda")
      kiln_add_emulated_test(${name} ${area} emulated ${nvrtc_settings})
      kiln_add_device_test(cuda ${name} ${area} cuda)
      continue()
    endif()
    kiln_add_test(${name} COMMAND ${name} LABELS ${area} SETTINGS KILN_DEVICE=cpu)
    if(area IN_LIST portable OR name IN_LIST portable)
      kiln_add_test(${name}.unfused COMMAND ${name}
        LABELS ${area} SETTINGS KILN_DEVICE=cpu KILN_FUSION=0)
      kiln_add_device_test(webgpu ${name} ${area} webgpu)
      if(NOT area STREQUAL "library")
        kiln_add_device_test(webgpu ${name} ${area} webgpu-8-bindings KILN_MAX_BINDINGS=8)
      endif()
      kiln_add_device_test(webgpu ${name} ${area} webgpu-unfused KILN_FUSION=0)
      kiln_add_device_test(cuda ${name} ${area} cuda)
      kiln_add_device_test(cuda ${name} ${area} cuda-unfused KILN_FUSION=0)
    endif()
  endforeach()
endforeach()

kiln_add_device_test(webgpu test_onnx_models onnx webgpu)
kiln_add_device_test(cuda test_onnx_models onnx cuda)

# Nearly every tensor exceeds so small a binding size, so nearly every op is split.
kiln_add_test(test_random_programs.small-bindings COMMAND test_random_programs
  LABELS random SETTINGS KILN_DEVICE=cpu KILN_MAX_BINDING_BYTES=1K)
kiln_add_test(test_packed_weights.small-bindings COMMAND test_packed_weights
  LABELS cpu SETTINGS KILN_DEVICE=cpu KILN_MAX_BINDING_BYTES=600K)

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests tests/*/test_*.sh)
foreach(script ${scripts})
  get_filename_component(area ${script} DIRECTORY)
  get_filename_component(name ${script} NAME_WE)
  if(KILN_SANITIZE AND area STREQUAL "packaging")
    continue() # An ordinary program cannot link a sanitized library.
  endif()
  kiln_add_test(${name} COMMAND bash ${PROJECT_SOURCE_DIR}/tests/${script} LABELS ${area}
    SETTINGS KILN_DEVICE=cpu KILN_SOURCE_DIR=${PROJECT_SOURCE_DIR}
             KILN_BUILD_DIR=${PROJECT_BINARY_DIR} CC=${CMAKE_C_COMPILER}
             KILN_VERSION=${PROJECT_VERSION} KILN_SANITIZE=${KILN_SANITIZE})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
