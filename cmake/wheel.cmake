# What pip installs beside python/heft. As in a build folder, the program, the library and the plug-ins lie together.

# A wheel holds no links, so the library has only its plain name.
set_property(TARGET libheft PROPERTY VERSION)
set_property(TARGET libheft PROPERTY SOVERSION)
install(TARGETS heft libheft ${plugins} DESTINATION heft/native)

if(NOT TARGET heft-cuda)
    return()
endif()

# NVIDIA's packages come before any toolkit. They are those of pyproject.toml's [cuda], which serve only CUDA 13.
get_directory_property(cuda DIRECTORY kernels/cuda DEFINITION CUDAToolkit_VERSION_MAJOR)
if(cuda EQUAL 13)
    get_target_property(toolkit heft-cuda INSTALL_RPATH)
    set(nvidia $ORIGIN/../../nvidia)
    set_target_properties(heft-cuda PROPERTIES INSTALL_RPATH "${nvidia}/cu13/lib;${nvidia}/nccl/lib;${toolkit}")
    target_compile_definitions(heft_kernels PRIVATE HAS_PIP_EXTRA=true)
endif()
