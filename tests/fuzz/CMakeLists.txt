# NAME.c: the program fuzz_NAME, driven by libFuzzer with HEFT_FUZZ and otherwise by frame/driver.c.
add_library(heft_fuzz_frame OBJECT frame/fuzz.c)
target_link_libraries(heft_fuzz_frame PUBLIC heft_data)
target_link_options(heft_fuzz_frame INTERFACE LINKER:--wrap=LLVMFuzzerTestOneInput)

file(GLOB targets CONFIGURE_DEPENDS *.c)
foreach(source ${targets})
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} ${source})
    target_compile_definitions(fuzz_${name} PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures"
                                                    FUZZ_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name}")
    target_link_libraries(fuzz_${name} PRIVATE heft_fuzz_frame)

    # A target's includes say which other library it needs, so that no more is built.
    file(STRINGS ${source} includes REGEX "^#include")
    if(includes MATCHES "\"tools/")
        target_link_libraries(fuzz_${name} PRIVATE heft_train)
    elseif(includes MATCHES "\"models/")
        target_link_libraries(fuzz_${name} PRIVATE heft_models)
    endif()

    if(HEFT_FUZZ)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        target_sources(fuzz_${name} PRIVATE frame/driver.c)
        add_test(NAME fuzz/${name} COMMAND fuzz_${name})
        set_tests_properties(fuzz/${name} PROPERTIES TIMEOUT 600)
    endif()
endforeach()
