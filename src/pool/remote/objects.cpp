#include "pool/remote/objects.h"

#include <algorithm>
#include <cstring>

namespace shoal::pool {

std::uint64_t Exports::id_of(const std::shared_ptr<const void>& object,
                             os::FunctionRef<void(std::uint64_t)> send) {
  Sent& sent = sent_[object.get()];
  if (!sent.object.expired()) return sent.id;
  if (sent.id != 0) unneeded_.push_back(sent.id);  // An earlier one had this address.
  sent = {object, ++last_id_};
  send(sent.id);
  return sent.id;
}

std::uint64_t Exports::id_of(const Hold& hold, const Snapshots::Taken& arrays) {
  if (hold.region) {
    if (const auto found = standing_.find(hold.region->inode()); found != standing_.end()) {
      return found->second.id;
    }
    const MappedBlob& contents = arrays.at(hold.region->inode());
    return id_of(contents.memory,
                 [&](std::uint64_t id) { out_.write(FrameKind::array, id, contents); });
  }
  const auto send = [&](std::uint64_t id) {
    out_.write(FrameKind::blob, id, store_->open(hold.blob));
  };
  if (hold.shared) return id_of(hold.shared, send);
  send(++last_id_);
  return unneeded_.emplace_back(last_id_);
}

void Exports::write(Outbound& messages, std::uint64_t count, const Snapshots::Taken& arrays,
                    Bytes& to) {
  for (; count > 0; --count) {
    const std::string_view from = messages.wire;
    const std::size_t attachments = MessageReader(messages.wire).attachment_count();
    to.append(from.substr(0, from.size() - messages.wire.size()));
    for (const Hold& hold : messages.holds.first(attachments)) to.put(id_of(hold, arrays));
    messages.holds = messages.holds.subspan(attachments);
  }
}

void Exports::write(const Kept* pieces, const Snapshots::Taken& arrays, Bytes& to) {
  to.put(std::uint64_t{pieces != nullptr ? pieces->size() : 0});
  if (pieces == nullptr) return;
  for (const auto& piece : *pieces) {
    to.put(id_of(piece, [&](std::uint64_t id) {
      const MappedBlob wire = store_->open(piece->blob());
      Outbound message{text_of(wire), piece->holds()};
      Bytes contents;
      contents.put(piece->blob().offset);
      write(piece->kept(), arrays, contents);
      write(message, 1, arrays, contents);
      out_.write(FrameKind::piece, id, contents.from(0));
    }));
  }
}

void Exports::sweep() {
  std::erase_if(sent_, [&](const auto& each) {
    const bool is_gone = each.second.object.expired();
    if (is_gone) unneeded_.push_back(each.second.id);
    return is_gone;
  });
  for (const std::uint64_t id : std::exchange(unneeded_, {})) out_.write(FrameKind::drop, id);
}

void Exports::set_standing(const Snapshots::Taken& arrays) {
  for (const auto& [inode, contents] : arrays) standing_[inode] = {++last_id_, nullptr};
  refill_standing(arrays);
}

bool Exports::has_standing_of(const Snapshots::Taken& arrays) const {
  return std::ranges::all_of(standing_, [&](const auto& each) {
    return each.second.contents == arrays.at(each.first).memory;
  });
}

void Exports::refill_standing(const Snapshots::Taken& arrays) {
  for (auto& [inode, standing] : standing_) {
    const MappedBlob& contents = arrays.at(inode);
    if (std::exchange(standing.contents, contents.memory) != contents.memory) {
      out_.write(FrameKind::array, standing.id, contents);
    }
  }
}

void Imports::accept(const Frame& frame) {
  std::string_view bytes = text_of(frame.contents);
  if (frame.kind == FrameKind::blob) {
    const auto blob = std::make_shared<const SharedBlob>(store_, std::as_bytes(std::span(bytes)));
    holds_[frame.id] = {.blob = blob->blob(), .shared = blob};
  } else if (frame.kind == FrameKind::array) {
    auto& region = holds_[frame.id].region;
    if (!region) region = os::SharedMemory::create(bytes.size());
    os::write_to_memory_file(region->file(), 0, std::as_bytes(std::span(bytes)));
  } else if (frame.kind == FrameKind::piece) {
    const auto offset = take<std::uint64_t>(bytes);
    MessageWriter writer(store_);
    read_pieces(bytes, writer);
    read_message(bytes, writer);
    const auto piece = pieces_[frame.id] = std::make_shared<const StoredMessage>(writer);
    segment_.local_offset(offset) = piece->blob().offset;  // The claim of a task publishes it.
  } else {
    holds_.erase(frame.id);
    pieces_.erase(frame.id);
  }
}

void Imports::read_message(std::string_view& bytes, MessageWriter& to) const {
  const MessageReader message(bytes);
  std::vector<Hold> holds;
  while (holds.size() < message.attachment_count())
    holds.push_back(holds_.at(take<std::uint64_t>(bytes)));
  to.copy_message(message, holds);
}

void Imports::read_pieces(std::string_view& bytes, MessageWriter& to) const {
  for (auto count = take<std::uint64_t>(bytes); count > 0; --count) {
    to.keep(pieces_.at(take<std::uint64_t>(bytes)), 0);
  }
}

}  // namespace shoal::pool
