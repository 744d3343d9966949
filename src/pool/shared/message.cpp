#include "pool/shared/message.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace shoal::pool {

void MessageWriter::attach(std::span<const std::byte> bytes) {
  holds_.emplace_back(count(), Hold{.blob = store_->put(bytes)});
}

void MessageWriter::attach(std::shared_ptr<os::SharedMemory> region) {
  std::ignore = region->name();  // It may throw, which must not happen while a message is finished.
  holds_.emplace_back(count(), Hold{.region = std::move(region)});
}

void MessageWriter::attach(std::shared_ptr<const SharedBlob> shared) {
  const Blob blob = shared->blob();
  holds_.emplace_back(count(), Hold{.blob = blob, .shared = std::move(shared)});
}

void MessageWriter::keep(std::shared_ptr<const StoredMessage> owner, std::uint64_t bytes) {
  if (!kept_) kept_ = std::make_shared<Kept>();
  // Looking further back would cost more than keeping one twice.
  const auto latest = std::span(*kept_).last(std::min<std::size_t>(kept_->size(), 4));
  if (std::ranges::find(latest, owner) == latest.end()) kept_->push_back(std::move(owner));
  kept_bytes_ += bytes;
}

void MessageWriter::restart_message() {
  wire_.truncate(body_start());
  discard_holds_from(finished_holds_);
}

std::uint32_t MessageWriter::finish_attachments() {
  std::uint32_t word = with_attachments;
  if (body_size() >= large_bytes) {
    const std::string_view body = wire_.from(body_start());
    attach(std::as_bytes(std::span(body)));
    wire_.truncate(body_start());
    if (body.size() > arena_bytes) wire_.shrink();
    word |= with_attached_body;
  }
  word |= static_cast<std::uint32_t>(body_size());
  describe_attachments();
  return word;
}

void MessageWriter::copy_message(const MessageReader& message, std::span<const Hold> holds) {
  wire_.append({message.body_, message.body_size()});
  for (const Hold& hold : holds) holds_.emplace_back(count(), hold);
  if (message.has_attachments()) describe_attachments();
  std::memcpy(wire_.data() + starts_.back(), &message.word_, sizeof(message.word_));
  begin_message();
}

void MessageWriter::describe_attachments() {
  wire_.put(std::uint64_t{holds_.size() - finished_holds_});
  for (; finished_holds_ < holds_.size(); ++finished_holds_) {
    const Hold& hold = holds_[finished_holds_].second;
    wire_.put(MessageReader::Attachment{
        hold.blob, hold.region ? hold.region->name() : os::SharedMemory::Name{}});
    blob_bytes_ += hold.blob.size;
  }
}

std::vector<Hold> MessageWriter::holds(std::size_t begin, std::size_t end) const {
  std::vector<Hold> own;
  auto each =
      std::ranges::lower_bound(holds_, begin, {}, [](const auto& held) { return held.first; });
  for (; each != holds_.end() && each->first < end; ++each) own.push_back(each->second);
  return own;
}

void MessageWriter::discard_holds_from(std::size_t first) {
  for (const auto& [message, hold] : std::span(holds_).subspan(first)) {
    if (hold.owns_blob()) store_->discard(hold.blob);
  }
  holds_.resize(first);
}

void MessageWriter::forget_holds() {
  holds_.clear();
  finished_holds_ = 0;
  blob_bytes_ = kept_bytes_ = 0;
  kept_.reset();
}

StoredMessage::StoredMessage(MessageWriter& writer)
    : store_(writer.store()),
      wire_(store_, std::as_bytes(std::span(writer.wire(0, 1)))),
      holds_(writer.holds(0, 1)),
      kept_(writer.kept()),
      bytes_(writer.bytes()) {
  writer.mark_sent();
}

StoredMessage::~StoredMessage() {
  for (const Hold& hold : holds_) {
    if (hold.owns_blob()) store_->give_back(hold.blob);
  }
}

void MessageReader::open(std::vector<MappedBlob>& buffers,
                         os::FunctionRef<MappedBlob(Blob)> open_blob) const {
  for (std::string_view rest(attachments_, count_ * sizeof(Attachment)); !rest.empty();) {
    const auto attachment = take<Attachment>(rest);
    if (attachment.region.size == 0) {
      buffers.push_back(open_blob(attachment.blob));
    } else {
      const auto region = os::SharedMemory::open(attachment.region);
      buffers.push_back({{region, region->data()}, region->size()});
    }
  }
}

}  // namespace shoal::pool
