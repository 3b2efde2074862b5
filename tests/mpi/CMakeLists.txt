# The MPI back end and what the engine builds on its communicator, as the ranks of a real mpirun.
if(NOT TARGET heft-mpi OR NOT MPIEXEC_EXECUTABLE)
    add_test(NAME mpi/communicator COMMAND sh -c "echo There is no MPI here.; exit ${SKIPPED}")
    set_tests_properties(mpi/communicator PROPERTIES SKIP_RETURN_CODE ${SKIPPED})
    return()
endif()

add_executable(test_communicator test_communicator.c trial.c)
target_link_libraries(test_communicator PRIVATE heft_test_support)
add_dependencies(test_communicator heft-mpi)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/libheft-mpi.so ${CMAKE_CURRENT_BINARY_DIR}/libheft-mpi.so SYMBOLIC)

function(communicator_test name ranks transport)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
    set(environment
        OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
        OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
        OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,${transport} OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo
        TMPDIR=${CMAKE_CURRENT_BINARY_DIR}/${name} # launchers that share one race to make their folders in it
        CMOCKA_TEST_ABORT=1 # which ends the other ranks too
        LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.supp:print_suppressions=0:fast_unwind_on_malloc=0)
    add_test(NAME mpi/${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:test_communicator>)
    set_tests_properties(mpi/${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}")
endfunction()

communicator_test(three_ranks 3 vader)
communicator_test(two_ranks_by_tcp 2 tcp)
