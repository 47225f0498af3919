# The CPU back end. Each isa_*.c builds the micro-kernels for one instruction set.
set(cpu_folder ${CMAKE_CURRENT_LIST_DIR}/../src/backend/cpu)
get_filename_component(cpu_folder ${cpu_folder} ABSOLUTE)
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS ${cpu_folder}/*.c)

# Without fused multiply-adds, a fused elementwise kernel rounds exactly as its ops do one by one.
set_property(SOURCE ${cpu_sources} APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off
                                                   -fno-math-errno)
if(KILN_WITH_AVX AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # On Windows GCC aligns the stack to 16 bytes only, yet spills wider vectors as if it did more.
    set_property(SOURCE ${cpu_folder}/isa_avx2.c ${cpu_folder}/isa_avx512.c APPEND
                 PROPERTY COMPILE_OPTIONS -Wa,-muse-unaligned-vector-move)
  endif()
  set_property(SOURCE ${cpu_folder}/isa_avx2.c ${cpu_folder}/isa_avx512.c APPEND
               PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mf16c)
  set_property(SOURCE ${cpu_folder}/isa_avx512.c APPEND
               PROPERTY COMPILE_OPTIONS -mavx512f -mavx512dq -mavx512bw -mavx512vl)
  set_property(SOURCE ${cpu_folder}/isa.c APPEND PROPERTY COMPILE_DEFINITIONS KN_HAS_X86_KERNELS)
  # These are a quarter of a small program, and whatever has AVX-512 also runs the AVX2 kernels.
  if(CMAKE_BUILD_TYPE STREQUAL "MinSizeRel")
    list(FILTER cpu_sources EXCLUDE REGEX "/isa_avx512\\.c$")
  else()
    set_property(SOURCE ${cpu_folder}/isa.c APPEND PROPERTY COMPILE_DEFINITIONS KN_HAS_AVX512_KERNELS)
  endif()
else()
  list(FILTER cpu_sources EXCLUDE REGEX "/isa_avx[0-9]+\\.c$")
endif()

# The dot-product instructions are written in assembly, and an older assembler leaves them out.
if(KILN_WITH_DOT_PRODUCTS AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64|aarch64|arm64)$")
  include(CheckCSourceCompiles)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^a(arch|rm)64$")
    set(dots KN_HAS_ARM_DOTS)
    set(probe [[__asm__(".arch armv8.2-a+dotprod+i8mm"); __asm__("usmmla v0.4s, v1.16b, v2.16b");]])
  elseif(KILN_WITH_AVX)
    set(dots KN_HAS_X86_DOTS)
    set(probe [[__asm__("{vex} vpdpbusd %ymm0, %ymm1, %ymm2"); __asm__("tilerelease");]])
  endif()
  if(dots)
    set(CMAKE_REQUIRED_QUIET ON)
    check_c_source_compiles("${probe} int main(void) { return 0; }" KILN_ASSEMBLES_DOT_PRODUCTS)
  endif()
  if(dots AND KILN_ASSEMBLES_DOT_PRODUCTS)
    set_property(SOURCE ${cpu_sources} APPEND PROPERTY COMPILE_DEFINITIONS ${dots})
  endif()
endif()
target_sources(kiln_core_objects PRIVATE ${cpu_sources})
