#include "os/libraries.h"

#include <dlfcn.h>
#include <link.h>

namespace shoal::os {

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
        static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

Library::Library(void* handle) : handle_(handle, dlclose) {}

Library Library::loaded(const std::string& path) {
  return Library(dlopen(path.empty() ? nullptr : path.c_str(), RTLD_LAZY | RTLD_NOLOAD));
}

Library Library::load(const std::string& name) {
  return Library(dlopen(name.c_str(), RTLD_LAZY | RTLD_NODELETE));
}

void* Library::symbol(const char* name) const {
  return handle_ ? dlsym(handle_.get(), name) : nullptr;
}

}  // namespace shoal::os
