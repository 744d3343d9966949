#include "mpi/loader.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <array>

#include "os/file.h"
#include "os/libraries.h"

#ifndef SHOAL_PATH_openmpi
#define SHOAL_PATH_openmpi ""
#endif
#ifndef SHOAL_PATH_mpich
#define SHOAL_PATH_mpich ""
#endif
#ifndef SHOAL_PATH_abi
#define SHOAL_PATH_abi ""
#endif

namespace shoal::mpi {
namespace {

struct Flavour {
  std::string_view name;
  std::string_view title;
  std::array<const char*, 3> libraries;  ///< To try in turn. The last is the one of the build.
  std::string_view packages;
};

constexpr Flavour open_mpi{
    "openmpi",
    "Open MPI",
    {"libmpi.so.40", "", SHOAL_PATH_openmpi},
    "libopenmpi-dev on Debian, openmpi-devel on Fedora, openmpi on conda-forge"};
constexpr Flavour mpich{"mpich",
                        "MPICH",
                        {"libmpi.so.12", "libmpich.so.12", SHOAL_PATH_mpich},
                        "libmpich-dev on Debian, mpich-devel on Fedora, mpich on conda-forge"};
constexpr Flavour standard_abi{"abi",
                               "an MPI with the standard ABI",
                               {"libmpi_abi.so.1", "", SHOAL_PATH_abi},
                               "mpich 5 on conda-forge"};
constexpr std::array flavours{open_mpi, mpich, standard_abi};

bool is_set(const os::Variables& variables, std::string_view name) {
  return !os::value_of(variables, name).empty();
}

std::string plugin_path(const Flavour& flavour,
                        const std::string& directory = os::own_directory()) {
  return fmt::format("{}/libshoal_{}.so", directory, flavour.name);
}

// Profilers define MPI_Init too, but not this.
std::string loaded_mpi() {
  for (const std::string& path : os::loaded_libraries()) {
    std::string file = os::Library::loaded(path).file_defining("PMPI_Init");
    if (!file.empty()) return file;
  }
  return "";
}

// An MPI with a binary interface of its own may have this function too, and then gives -1.
const Flavour& flavour_of(const os::Library& library) {
  int major = -1;
  int minor = -1;
  if (auto* get = library.function<int(int*, int*)>("MPI_Abi_get_version")) get(&major, &minor);
  if (major > 0) return standard_abi;
  return library.file_defining("ompi_mpi_comm_world").empty() ? mpich : open_mpi;
}

const Flavour& choose(const os::Variables& variables, const std::string& loaded) {
  if (!loaded.empty()) return flavour_of(os::Library::loaded(loaded));
  const std::string_view named = os::value_of(variables, "SHOAL_MPI");
  if (const auto* found = std::ranges::find(flavours, named, &Flavour::name);
      found != flavours.end())
    return *found;
  if (!named.empty())
    throw Error(fmt::format("SHOAL_MPI={} must be openmpi, mpich or abi.", named));
  if (is_set(variables, "OMPI_COMM_WORLD_SIZE")) return open_mpi;
  if (is_set(variables, "MPI_LOCALRANKID") || is_set(variables, "PALS_RANKID")) return mpich;
  return is_set(variables, "PMIX_RANK") ? open_mpi : mpich;
}

void load_library(const Flavour& flavour) {
  std::string first_reason;
  for (const char* name : flavour.libraries) {
    try {
      if (*name == '\0') continue;
      os::Library::load_for_all(name);
      return;
    } catch (const Error& error) {
      if (first_reason.empty()) first_reason = error.what();
    }
  }
  throw Error(first_reason);
}

}  // namespace

bool launcher_serves_mpi(const os::Variables& variables) {
  return is_set(variables, "PMIX_RANK") || is_set(variables, "PMI_RANK");
}

bool launcher_listens(const os::Variables& variables) {
  return is_set(variables, "PMIX_RANK") || is_set(variables, "PMI_FD") ||
         is_set(variables, "PMI_PORT");
}

bool may_use_mpi(const os::Variables& variables) {
  try {
    load_plugin(variables, "");
    return true;
  } catch (const Error&) {
    return !os::value_of(variables, "SHOAL_MPI").empty();  // The user must hear why not.
  }
}

std::vector<std::string> library_names() {
  std::vector<std::string> names;
  for (const Flavour& flavour : flavours) {
    std::ranges::copy(flavour.libraries, std::back_inserter(names));
  }
  std::erase(names, "");
  return names;
}

std::vector<std::string> plugins_in(const std::string& directory) {
  std::vector<std::string> names;
  for (const Flavour& flavour : flavours) {
    if (!os::is_missing(plugin_path(flavour, directory))) names.emplace_back(flavour.name);
  }
  return names;
}

Plugin& load_plugin(const os::Variables& variables, const std::string& why) {
  const std::string loaded = loaded_mpi();
  const Flavour& flavour = choose(variables, loaded);
  const auto refuse = [&](std::string_view problem, std::string_view remedy) {
    throw Error(
        fmt::format("{}, and shoal needs {} for that. But {}.\nInstall it on all nodes ({}), {}.",
                    why, flavour.title, problem, flavour.packages, remedy));
  };
  if (os::is_missing(plugin_path(flavour))) {
    refuse("it was missing when shoal was built", "and then build and install shoal again");
  }
  Plugin* (*entry)() = nullptr;
  try {
    if (loaded.empty()) {
      load_library(flavour);
    } else {
      os::Library::load_for_all(loaded);
    }
    entry = os::Library::load_for_all(plugin_path(flavour)).function<Plugin*()>(entry_point);
  } catch (const Error& error) {
    refuse(fmt::format("it cannot be loaded: {}", error.what()), "or load its environment module");
  }
  if (entry == nullptr) throw Error(plugin_path(flavour) + " is from another version of shoal.");
  return *entry();
}

}  // namespace shoal::mpi
