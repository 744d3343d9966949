# What `cmake --install` gives: the library, its headers, the command and find_package(shoal).
include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/shoal)
install(TARGETS shoal EXPORT shoal)
install(TARGETS shoal_command ${shoal_plugins})
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT shoal NAMESPACE shoal:: FILE shoal-config.cmake DESTINATION ${package_directory})
write_basic_package_version_file(shoal-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shoal-config-version.cmake DESTINATION ${package_directory})
