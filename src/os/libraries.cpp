#include "os/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <shoal/error.h>

#include <filesystem>
#include <span>
#include <utility>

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

// dladdr() would also search the library's symbols, one by one.
std::string library_holding(std::uintptr_t address) {
  std::pair<std::uintptr_t, std::string> search(address, "");
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* held) {
        auto& [wanted, path] = *static_cast<decltype(search)*>(held);
        for (const auto& part : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          if (part.p_type == PT_LOAD && wanted - library->dlpi_addr - part.p_vaddr < part.p_memsz) {
            path = library->dlpi_name;
          }
        }
        return path.empty() ? 0 : 1;
      },
      &search);
  return search.second;
}

std::string own_directory() {
  Dl_info info{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_directory), &info, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  const bool is_program = object == nullptr || *object->l_name == '\0';
  return std::filesystem::weakly_canonical(is_program ? "/proc/self/exe" : object->l_name)
      .parent_path();
}

Library::Library(void* handle) : handle_(handle, dlclose) {}

Library Library::loaded(const std::string& path) {
  return Library(dlopen(path.empty() ? nullptr : path.c_str(), RTLD_LAZY | RTLD_NOLOAD));
}

Library Library::load(const std::string& name) {
  return Library(dlopen(name.c_str(), RTLD_LAZY | RTLD_NODELETE));
}

Library Library::load_for_all(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
  if (handle == nullptr)
    throw Error(dlerror());  // NOLINT(concurrency-mt-unsafe): it is per thread.
  return Library(handle);
}

std::string Library::file_defining(const char* name) const {
  Dl_info info{};
  const void* address = symbol(name);
  return address != nullptr && dladdr(address, &info) != 0 ? info.dli_fname : "";
}

void* Library::symbol(const char* name) const {
  return handle_ ? dlsym(handle_.get(), name) : nullptr;
}

}  // namespace shoal::os
