# What `cmake --install` gives. Nothing in it names the prefix, so it can be moved. See docs/install.md.
include(CMakePackageConfigHelpers)

install(TARGETS heft)
install(TARGETS libheft EXPORT heft INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(plugins)
    install(TARGETS ${plugins} LIBRARY DESTINATION ${PLUGIN_FOLDER})
endif()
install(FILES include/heft.h TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/heft)
install(EXPORT heft NAMESPACE heft:: FILE heft-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(heft-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/heft-config.cmake ${PROJECT_BINARY_DIR}/heft-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/heft.pc.in heft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/heft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The program writes these two from its own tables, so it must be able to run here.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
    add_custom_command(OUTPUT heft.1 heft.bash DEPENDS heft
                       COMMAND heft --man-page > heft.1
                       COMMAND heft --bash-completion > heft.bash)
    add_custom_target(manuals ALL DEPENDS heft.1 heft.bash)
    install(FILES ${PROJECT_BINARY_DIR}/heft.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
    install(FILES ${PROJECT_BINARY_DIR}/heft.bash RENAME heft
            DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()

# As in the source, so that the links between the pages hold.
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN build EXCLUDE)
