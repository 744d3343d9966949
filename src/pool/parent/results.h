#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "pool/shared/message.h"
#include "pool/shared/result_ring.h"

namespace shoal::pool {

/// The index of a result that ends its job before all items are done.
inline constexpr std::uint64_t whole_job = ~std::uint64_t{0};

struct Result {
  std::uint64_t index;
  Outcome outcome;
  Message message;
};

/// A result as it crosses between nodes.
struct WireResult {
  std::uint64_t index;
  Outcome outcome;
  std::string_view wire;
  std::span<const MappedBlob> buffers;
};

/// A queue of results, in the parent's own memory.
class Results {
 public:
  /// If the message in `wire` has attachments, attach() must follow.
  [[gnu::always_inline]] void push(std::uint64_t index, Outcome outcome, std::string_view wire) {
    bytes_.put(index, outcome);
    bytes_.append(wire);
  }
  void attach(std::span<const MappedBlob> buffers);
  void push_text(std::uint64_t index, Outcome outcome, std::string_view text);
  void push_all(const Results& other);

  void clear();

  [[nodiscard]] bool empty() const { return read_ == bytes_.size(); }
  /// Whether there are so many that they should be used before their job is done.
  [[nodiscard]] bool is_large() const { return bytes_.size() > large_bytes || !buffers_.empty(); }

  /// Gives each result to `use`, and removes it unless that throws.
  template <class Use>
  void pop_all(Use use) {
    pop_all_unread([&](const WireResult& each) {
      std::string_view wire = each.wire;
      use(Result{each.index, each.outcome, MessageReader(wire).message(each.buffers)});
    });
  }
  template <class Use>
  void pop_all_unread(Use use) {
    for (std::string_view rest = bytes_.from(read_); !rest.empty();
         read_ = bytes_.size() - rest.size()) {
      const auto index = take<std::uint64_t>(rest);
      const auto outcome = take<Outcome>(rest);
      const std::string_view from = rest;
      const MessageReader reader(rest);
      const auto buffers = std::span(buffers_).subspan(buffers_read_, reader.attachment_count());
      use(WireResult{index, outcome, from.substr(0, from.size() - rest.size()), buffers});
      std::ranges::fill(buffers, MappedBlob{});
      buffers_read_ += buffers.size();
    }
  }

 private:
  Bytes bytes_;  ///< For each result, its index, its outcome and its wire form.
  std::vector<MappedBlob> buffers_;
  std::size_t read_ = 0;
  std::size_t buffers_read_ = 0;
};

}  // namespace shoal::pool
