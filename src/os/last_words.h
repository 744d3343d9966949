#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "os/fd.h"

// A helper process that finishes this one's work if this one is killed.
namespace shoal::os {

/// Starts a program in a session of its own, with all signals blocked and `input` as its standard
/// input. Any thread may call it. Returns its id.
int start_helper(std::vector<std::string> arguments, const Fd& input);

/// While it lives, a signal that would end this process first sends a byte on `socket`, and waits a
/// while for the other end to close. Signals that the program handles or ignores are left alone.
class LastWords {
 public:
  explicit LastWords(const Fd& socket);
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords();

 private:
  std::atomic<int>* place_ = nullptr;
};

}  // namespace shoal::os
