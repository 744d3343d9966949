# What `cmake --install` gives: the library, its headers, the command and find_package(shoal).
include(CMakePackageConfigHelpers)

set(part COMPONENT cpp)
if(SKBUILD)
  list(APPEND part EXCLUDE_FROM_ALL)  # The tests install it, and a wheel does not.
endif()
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/shoal)
install(TARGETS shoal EXPORT shoal ${part})
install(TARGETS shoal_command ${shoal_plugins} ${part})
install(DIRECTORY include/ TYPE INCLUDE ${part})
install(EXPORT shoal NAMESPACE shoal:: FILE shoal-config.cmake DESTINATION ${package_directory} ${part})
write_basic_package_version_file(shoal-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shoal-config-version.cmake DESTINATION ${package_directory} ${part})
