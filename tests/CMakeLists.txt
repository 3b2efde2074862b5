add_subdirectory(fuzz)
if(HEFT_FUZZ)
    return()
endif()

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

set(HEFT_EXTRA_DATA "${PROJECT_SOURCE_DIR}/../shared/data" CACHE PATH
    "Third-party files for the extra tests, which are skipped without them")
set(SKIPPED 77)

heft_library(heft_test_support support heft_train PkgConfig::CMOCKA)
target_compile_definitions(heft_test_support PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
                                                     EXTRA_DATA="${HEFT_EXTRA_DATA}")

# unit/test_NAME.c: one cmocka program each.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE heft_test_support)
    target_compile_options(${name} PRIVATE -Og) # they take longer to optimise than to run
    add_test(NAME unit/${name} COMMAND ${name})
    # A kernel's threads all run, however busy the other tests keep the machine.
    set_tests_properties(unit/${name} PROPERTIES SKIP_RETURN_CODE ${SKIPPED} TIMEOUT 600 ENVIRONMENT OMP_DYNAMIC=false)
endforeach()
foreach(allocator malloc calloc realloc reallocarray aligned_alloc strdup)
    target_link_options(test_step_allocations PRIVATE LINKER:--wrap=${allocator})
endforeach()

add_subdirectory(cudasim)
add_subdirectory(mpi)

add_library(mock_nvidia MODULE cli/mock_nvidia.c)
set_target_properties(mock_nvidia PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY mock-nvidia)
add_library(hold_step OBJECT cli/hold_step.c) # for the warnings and clang-tidy; the tests build their own

# cli/test_NAME.py: the real program, driven by Python's standard library alone.
file(GLOB cli_tests CONFIGURE_DEPENDS cli/test_*.py)
foreach(source ${cli_tests})
    get_filename_component(name ${source} NAME_WE)
    add_test(NAME cli/${name} COMMAND ${Python3_EXECUTABLE} -B ${source})
    set_tests_properties(cli/${name} PROPERTIES SKIP_RETURN_CODE ${SKIPPED} TIMEOUT 600 ENVIRONMENT
        "HEFT=${PROJECT_BINARY_DIR}/heft;HEFT_EXTRA_DATA=${HEFT_EXTRA_DATA};HEFT_SANITIZE=${HEFT_SANITIZE}")
endforeach()

# Under sanitizers these would take minutes. The other tests of a simulated card and of ranks stand in for them.
if(HEFT_SANITIZE)
    set_tests_properties(cli/test_cuda_parity cli/test_cuda_machines cli/test_cuda_trace cli/test_ranks
                         cli/test_cuda_streaming PROPERTIES DISABLED ON)
endif()
