#include "comm/messages/matcher.h"

#include <shoal/group.h>

namespace shoal::comm {
namespace {

constexpr std::size_t spare_queues = 256;

std::uint64_t key_of(int source, int tag) {
  return (std::uint64_t{static_cast<std::uint32_t>(source)} << 32U) |
         static_cast<std::uint32_t>(tag);
}

}  // namespace

// A receive is added, found and removed under one key, so the last queue is mostly the next.
TransferQueue* Matcher::find_queue(int source, int tag, bool makes) {
  const std::uint64_t key = key_of(source, tag);
  if (last_queue_ != nullptr && key == last_key_) return last_queue_;
  const auto found = makes ? receives_.try_emplace(key).first : receives_.find(key);
  if (found == receives_.end()) return nullptr;
  last_key_ = key;
  return last_queue_ = &found->second;
}

void Matcher::add(Transfer& receive) {
  if (receives_.size() > (2 * waiting_) + spare_queues) {
    std::erase_if(receives_, [](const auto& entry) { return entry.second.empty(); });
    last_queue_ = nullptr;
  }
  find_queue(receive.message.peer, receive.message.tag, true)->push_back(receive);
  ++waiting_;
  if (receive.message.peer == any_source) ++from_anyone_;
}

void Matcher::remove(Transfer& receive) {
  find_queue(receive.message.peer, receive.message.tag, true)->remove(receive);
  --waiting_;
  if (receive.message.peer == any_source) --from_anyone_;
}

Transfer* Matcher::find_receive(int source, int tag) {
  const auto first_from = [&](int peer) {
    const TransferQueue* queue = find_queue(peer, tag, false);
    return queue != nullptr ? queue->front() : nullptr;
  };
  Transfer* named = first_from(source);
  Transfer* open = from_anyone_ > 0 ? first_from(any_source) : nullptr;
  return open != nullptr && (named == nullptr || open->id < named->id) ? open : named;
}

void Matcher::drop_receives() {
  receives_.clear();
  last_queue_ = nullptr;
  waiting_ = from_anyone_ = 0;
}

Matcher::Early& Matcher::add(int source, const Frame& frame) {
  Earlies& all = by_tag_[frame.tag];
  const auto added = all.insert(all.end(), {source, frame});
  by_source_[key_of(source, frame.tag)].push_back(added);
  return *added;
}

Matcher::Early* Matcher::find_early(const Message& receive) {
  if (by_tag_.empty()) return nullptr;
  if (receive.peer == any_source) {
    const auto found = by_tag_.find(receive.tag);
    return found != by_tag_.end() ? &found->second.front() : nullptr;
  }
  const auto found = by_source_.find(key_of(receive.peer, receive.tag));
  return found != by_source_.end() ? &*found->second.front() : nullptr;
}

// The first with its tag is also the first of its sender's.
void Matcher::remove(const Early& early) {
  const auto of_source = by_source_.find(key_of(early.source, early.frame.tag));
  const auto of_tag = by_tag_.find(early.frame.tag);
  of_tag->second.erase(of_source->second.front());
  of_source->second.pop_front();
  if (of_tag->second.empty()) by_tag_.erase(of_tag);
  if (of_source->second.empty()) by_source_.erase(of_source);
}

}  // namespace shoal::comm
