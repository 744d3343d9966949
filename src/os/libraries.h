#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace shoal::os {

/// The paths of this process's shared libraries. The program itself is the empty path.
std::vector<std::string> loaded_libraries();

/// The path of the one that is mapped at `address`. Empty for the program itself, and for none.
std::string library_holding(std::uintptr_t address);

/// The directory of the library or program that holds this code.
std::string own_directory();

/// A shared library, or none.
class Library {
 public:
  /// Never loads anything.
  static Library loaded(const std::string& path);
  static Library load(const std::string& name);
  /// Also resolves all its symbols now, and offers its own to libraries that are loaded later.
  /// Throws Error with the loader's reason.
  static Library load_for_all(const std::string& name);

  /// The path of the file that defines `name` for this library, or the empty string.
  [[nodiscard]] std::string file_defining(const char* name) const;

  /// Null if there is no such library or function.
  template <class Signature>
  [[nodiscard]] Signature* function(const char* name) const {
    return reinterpret_cast<Signature*>(symbol(name));
  }

 private:
  explicit Library(void* handle);
  [[nodiscard]] void* symbol(const char* name) const;

  std::unique_ptr<void, int (*)(void*)> handle_;
};

}  // namespace shoal::os
