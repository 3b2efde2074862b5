# Run by cpack. Its own use of dpkg-shlibdeps takes in every file, and so would make heft depend on what only a
# plug-in needs.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
    return()
endif()

# The packages that hold the libraries which some of the build's files are linked to.
function(packages_needed result)
    file(WRITE ${CPACK_HEFT_BUILD}/deb/debian/control "")
    list(TRANSFORM ARGN PREPEND ${CPACK_HEFT_BUILD}/ OUTPUT_VARIABLE files)
    execute_process(COMMAND ${CPACK_HEFT_SHLIBDEPS} -O ${files} WORKING_DIRECTORY ${CPACK_HEFT_BUILD}/deb
                    OUTPUT_VARIABLE output ERROR_VARIABLE errors)
    string(REGEX MATCH "shlibs:Depends=([^\n]+)" found "${output}")
    set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
    set(errors "${errors}" PARENT_SCOPE)
endfunction()

packages_needed(needed heft libheft.so)
if(NOT needed)
    message(FATAL_ERROR "A .deb needs a finished build whose libraries all came from packages:\n${errors}")
endif()
# OpenBLAS is opened, not linked, and heft calls it from OpenMP's threads.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "${needed}, libopenblas0-openmp")

if(CPACK_HEFT_PLUGINS MATCHES "heft-mpi")
    packages_needed(wanted libheft-mpi.so)
    string(REGEX MATCHALL "lib[a-z]*mpi[^,]*" wanted "${wanted}")
    if(wanted MATCHES "openmpi")
        list(APPEND wanted openmpi-bin)
    endif()
    list(JOIN wanted ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)
endif()
