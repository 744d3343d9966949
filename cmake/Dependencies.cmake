# Takes the system's packages, and fetches a pinned release of a missing one that builds with CMake.
include(FetchContent)

set(shoal_install_hint [[
Install shoal's dependencies and configure again:
  Debian, Ubuntu: apt-get install pkgconf libhwloc-dev libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev
  Fedora:         dnf install pkgconf hwloc-devel highway-devel fmt-devel cli11-devel json-devel
  conda:          conda install -c conda-forge pkg-config libhwloc libhwy fmt cli11 nlohmann_json
The tests also need GoogleTest and GoogleMock.]])

# shoal_require(PACKAGE OLDEST_VERSION GITHUB_PROJECT TAG [OPTION=VALUE...])
macro(shoal_require package oldest project tag)
  find_package(${package} QUIET CONFIG)
  if(NOT ${package}_FOUND OR ${package}_VERSION VERSION_LESS ${oldest})
    shoal_fetch(${package} ${project} ${tag} ${ARGN})
  endif()
endmacro()

function(shoal_fetch package project tag)
  set(archive "${CMAKE_BINARY_DIR}/downloads/${package}-${tag}.tar.gz")
  if(NOT EXISTS "${archive}")
    message(STATUS "${package} is not installed; fetching ${project} ${tag}")
    file(DOWNLOAD "https://github.com/${project}/archive/refs/tags/${tag}.tar.gz" "${archive}.part"
         STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 30)
    list(GET status 0 code)
    if(NOT code EQUAL 0)
      message(FATAL_ERROR "${package} is missing and could not be fetched.\n${shoal_install_hint}")
    endif()
    file(RENAME "${archive}.part" "${archive}")
  endif()
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  foreach(setting BUILD_SHARED_LIBS=OFF BUILD_TESTING=OFF ${ARGN})
    string(REPLACE "=" ";" name_and_value "${setting}")
    list(POP_FRONT name_and_value name)
    set(${name} ${name_and_value})
  endforeach()
  FetchContent_Declare(${package} URL "${archive}" SYSTEM EXCLUDE_FROM_ALL)
  FetchContent_MakeAvailable(${package})
endfunction()

find_package(Threads REQUIRED)
find_package(Iconv REQUIRED)  # A part of glibc, unless another has its header first, as in conda.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(hwloc QUIET IMPORTED_TARGET hwloc>=2.0)
endif()
if(NOT hwloc_FOUND)
  message(FATAL_ERROR "hwloc 2 is missing.\n${shoal_install_hint}")
endif()
shoal_require(hwy 1.0.3 google/highway 1.2.0
              HWY_ENABLE_TESTS=OFF HWY_ENABLE_EXAMPLES=OFF HWY_ENABLE_CONTRIB=OFF)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
shoal_require(fmt 9.1 fmtlib/fmt 10.2.1)
shoal_require(CLI11 2.1 CLIUtils/CLI11 v2.4.2)
shoal_require(nlohmann_json 3.11 nlohmann/json v3.11.3)
if(SHOAL_DEVELOP)
  shoal_require(GTest 1.12 google/googletest v1.15.2 INSTALL_GTEST=OFF)
endif()
