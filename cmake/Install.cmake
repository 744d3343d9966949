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

# The file finds the prefix from its own place, since `cmake --install --prefix` may change that.
set(pc_directory ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_headers ${pc_directory} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT shoal.pc @ONLY CONTENT [[
includedir=${pcfiledir}/@pc_to_headers@
libdir=${pcfiledir}/..

Name: shoal
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lshoal
]])
install(FILES ${PROJECT_BINARY_DIR}/shoal.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig ${part})
