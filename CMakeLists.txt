cmake_minimum_required(VERSION 3.20)
project(mixwell LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
option(MIXWELL_WERROR "Treat warnings in csrc/ as errors" OFF)
option(MIXWELL_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(MIXWELL_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(MIXWELL_C_CHECK "Build the kernels' C check in place of the Python module" OFF)

if(MIXWELL_SANITIZE_THREADS)
  add_compile_options(-O1 -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(MIXWELL_SANITIZE)
  add_compile_options(-g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# Kernel sources, by the precisions that they are compiled for.
set(sources_both tiles.c gaussian/densities.c gaussian/moments.c gaussian/responsibilities.c
                 gaussian/dense_moments.c
                 kmeans/centering.c kmeans/assign_direct.c kmeans/transform.c silhouette/pair_distances.c
                 balanced/shortlists.c
                 features/multiply_dense.c features/multiply_few_classes.c)
set(sources_32 dispatch_table.c kmeans/assign.c kmeans/quantize.c kmeans/dense_scores.c kmeans/rank.c
               kmeans/candidates.c kmeans/prefilter.c kmeans/seeding.c kmeans/sparse_scores.c
               kmeans/local_assign.c kmeans/local_means.c kmeans/neighbors.c)
set(sources_64 tables/bits.c tables/pass.c
               kmeans/cluster_sums.c kmeans/exact_distances.c gaussian/missing_values.c gaussian/agglomeration.c
               mixture/constraints.c mixture/em.c
               features/counts.c features/multiply_sparse.c univariate/segments.c
               balanced/graph.c balanced/augment.c)

# Only `muladd` fuses, so a value does not depend on where the compiler inlines its formula.
set(kernel_flags -O3 -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra)
if(MIXWELL_WERROR)
  list(APPEND kernel_flags -Werror)
endif()
if(MIXWELL_SANITIZE OR MIXWELL_SANITIZE_THREADS)
  list(APPEND kernel_flags -O1) # instrumenting fully optimized code takes very long
endif()
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND instruction_sets avx2 avx512)
  set(flags_avx2 -mavx2 -mfma)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512vl -mavx512dq -mavx512bw -mavx512vnni -mprefer-vector-width=512)
endif()

if(MSVC)
  if(NOT CMAKE_C_COMPILER_ID STREQUAL Clang)
    message(FATAL_ERROR "The kernels use GCC's vector extensions. Build with clang-cl: set CMAKE_ARGS=-TClangCL.")
  endif()
  foreach(flags kernel_flags flags_avx2 flags_avx512)
    list(TRANSFORM ${flags} PREPEND /clang:)
  endforeach()
endif()

add_library(kernels STATIC csrc/dispatch.c)
target_compile_options(kernels PRIVATE ${kernel_flags})
target_include_directories(kernels PUBLIC csrc)
foreach(isa IN LISTS instruction_sets)
  foreach(bits 32 64)
    set(sources ${sources_both} ${sources_${bits}})
    list(TRANSFORM sources PREPEND csrc/)
    add_library(${isa}_f${bits} OBJECT ${sources})
    target_compile_definitions(${isa}_f${bits} PRIVATE MW_ISA=${isa} MW_ISA_${isa} MW_BITS=${bits})
    target_compile_options(${isa}_f${bits} PRIVATE ${kernel_flags} ${flags_${isa}})
    target_sources(kernels PRIVATE $<TARGET_OBJECTS:${isa}_f${bits}>)
  endforeach()
endforeach()

if(MIXWELL_C_CHECK)
  add_executable(check_kernels tests/c/check_kernels.c)
  target_compile_options(check_kernels PRIVATE ${kernel_flags})
  target_link_libraries(check_kernels PRIVATE kernels m)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
file(GLOB cython_sources CONFIGURE_DEPENDS src/mixwell/_kernels/*.px[id] csrc/*.h csrc/*/tasks.h)
set(entry ${CMAKE_CURRENT_SOURCE_DIR}/src/mixwell/_kernels/_mixwell.pyx)
add_custom_command(
  OUTPUT _mixwell.c
  COMMAND Python::Interpreter -m cython -3 --module-name mixwell._kernels._mixwell ${entry} -o _mixwell.c
  DEPENDS ${entry} ${cython_sources}
  VERBATIM)
python_add_library(_mixwell MODULE ${CMAKE_CURRENT_BINARY_DIR}/_mixwell.c csrc/pool.c WITH_SOABI)
set_source_files_properties(csrc/pool.c PROPERTIES COMPILE_OPTIONS "${kernel_flags}")
target_compile_definitions(_mixwell PRIVATE NPY_NO_DEPRECATED_API=NPY_1_22_API_VERSION)
target_link_libraries(_mixwell PRIVATE kernels Python::NumPy)
install(TARGETS _mixwell DESTINATION mixwell/_kernels)
