#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "os/function_ref.h"
#include "pool/shared/blob_store.h"
#include "pool/shared/bytes.h"
#include "pool/shared/layout.h"
#include "pool/shared/mappings.h"

// A function, an item or a result travels as a message: a body of bytes, and attachments that stay
// where they are. The engine reads neither.
//
// On the wire, a message is a word with the body's size and two flags; the body; and if there are
// attachments, their count and their descriptions. A large body is the last attachment instead.
namespace shoal::pool {

inline constexpr std::uint32_t with_attachments = 1U << 31U;
inline constexpr std::uint32_t with_attached_body = 1U << 30U;

/// A blob of the parent's that any number of messages may refer to.
class SharedBlob {
 public:
  SharedBlob(std::shared_ptr<BlobStore> store, std::span<const std::byte> bytes)
      : store_(std::move(store)), blob_(store_->put(bytes)) {}
  SharedBlob(const SharedBlob&) = delete;
  SharedBlob& operator=(const SharedBlob&) = delete;
  ~SharedBlob() { store_->give_back(blob_); }

  [[nodiscard]] Blob blob() const { return blob_; }

 private:
  std::shared_ptr<BlobStore> store_;
  Blob blob_;
};

/// What a sender keeps for as long as an attachment may be opened: a blob, or else a region.
struct Hold {
  [[nodiscard]] bool owns_blob() const { return !region && !shared; }

  Blob blob{};
  std::shared_ptr<os::SharedMemory> region{};
  std::shared_ptr<const SharedBlob> shared{};  ///< Of `blob`, if other messages may have that too.
};

class MessageReader;
class StoredMessage;
using Kept = std::vector<std::shared_ptr<const StoredMessage>>;

/// A series of messages that are being written.
class MessageWriter {
 public:
  explicit MessageWriter(std::shared_ptr<BlobStore> store) : store_(std::move(store)) {
    begin_message();
  }
  MessageWriter(const MessageWriter&) = delete;
  MessageWriter& operator=(const MessageWriter&) = delete;
  /// Frees the attachments of what was not sent.
  ~MessageWriter() { discard_holds_from(0); }

  /// What is appended to this is the body of the current message.
  Bytes& body() { return wire_; }
  void attach(std::span<const std::byte> bytes);
  void attach(std::shared_ptr<os::SharedMemory> region);
  void attach(std::shared_ptr<const SharedBlob> shared);
  /// Keeps `owner` until the messages are done with. `bytes` is its size, unless an earlier message
  /// has kept it.
  void keep(std::shared_ptr<const StoredMessage> owner, std::uint64_t bytes);
  void restart_message();
  [[nodiscard]] const std::shared_ptr<BlobStore>& store() const { return store_; }

  void finish_message() {
    auto word = static_cast<std::uint32_t>(body_size());
    if (body_size() >= large_bytes || holds_.size() > finished_holds_) word = finish_attachments();
    std::memcpy(wire_.data() + starts_.back(), &word, sizeof(word));
    begin_message();
  }

  /// Adds a whole message from another node. `holds` stand for its attachments.
  void copy_message(const MessageReader& message, std::span<const Hold> holds);

  /// Of finished messages.
  [[nodiscard]] std::size_t count() const { return starts_.size() - 1; }
  /// With their blobs.
  [[nodiscard]] std::uint64_t bytes() const { return starts_.back() + blob_bytes_ + kept_bytes_; }
  [[nodiscard]] std::string_view wire(std::size_t begin, std::size_t end) const {
    return {wire_.data() + starts_[begin], starts_[end] - starts_[begin]};
  }
  [[nodiscard]] bool has_holds() const { return !holds_.empty(); }
  [[nodiscard]] std::vector<Hold> holds(std::size_t begin, std::size_t end) const;
  /// Null if nothing is kept.
  [[nodiscard]] std::shared_ptr<const Kept> kept() const { return kept_; }
  [[nodiscard]] std::uint64_t newly_kept_bytes() const { return kept_bytes_; }

  /// Starts again, once the attachments of all finished messages are somebody else's to free.
  void mark_sent() {
    if (has_holds() || kept_) forget_holds();
    wire_.truncate(sizeof(std::uint32_t));
    starts_.resize(1);
  }

 private:
  void begin_message() {
    starts_.push_back(wire_.size());
    wire_.extend(sizeof(std::uint32_t));
  }
  [[nodiscard]] std::size_t body_start() const { return starts_.back() + sizeof(std::uint32_t); }
  [[nodiscard]] std::size_t body_size() const { return wire_.size() - body_start(); }
  std::uint32_t finish_attachments();
  void describe_attachments();
  void discard_holds_from(std::size_t first);
  void forget_holds();

  std::shared_ptr<BlobStore> store_;
  Bytes wire_;
  std::vector<std::size_t> starts_;                  ///< Of each message, the current one too.
  std::vector<std::pair<std::size_t, Hold>> holds_;  ///< With the position of their message.
  std::size_t finished_holds_ = 0;
  std::uint64_t blob_bytes_ = 0;
  std::shared_ptr<Kept> kept_;
  std::uint64_t kept_bytes_ = 0;
};

/// A message that the parent has stored, so that other messages can refer to it.
class StoredMessage {
 public:
  /// Takes the one finished message of `writer`.
  explicit StoredMessage(MessageWriter& writer);
  StoredMessage(const StoredMessage&) = delete;
  StoredMessage& operator=(const StoredMessage&) = delete;
  ~StoredMessage();

  /// Of its wire form.
  [[nodiscard]] Blob blob() const { return wire_.blob(); }
  /// With its attachments.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::span<const Hold> holds() const { return holds_; }
  /// The pieces that it refers to, or null.
  [[nodiscard]] const Kept* kept() const { return kept_.get(); }

 private:
  std::shared_ptr<BlobStore> store_;
  SharedBlob wire_;
  std::vector<Hold> holds_;
  std::shared_ptr<const Kept> kept_;
  std::uint64_t bytes_;
};

/// A message that has arrived. Its parts belong to whoever parsed it.
struct Message {
  std::string_view body;
  std::span<const MappedBlob> attachments;
};

inline std::string_view text_of(const MappedBlob& buffer) {
  return {static_cast<const char*>(buffer.memory.get()), buffer.size};
}

/// A message in wire form, with its attachments not yet opened.
class MessageReader {
 public:
  /// Takes the first message off `wire`. A call would be a large part of a tiny item's time.
  [[gnu::always_inline]] explicit MessageReader(std::string_view& wire)
      : word_(take<std::uint32_t>(wire)), body_(take(wire, body_size()).data()) {
    if (!has_attachments()) return;
    count_ = take<std::uint64_t>(wire);
    attachments_ = take(wire, count_ * sizeof(Attachment)).data();
  }

  [[nodiscard]] bool has_attachments() const { return (word_ & with_attachments) != 0; }
  [[nodiscard]] std::size_t attachment_count() const { return count_; }

  /// Appends the attachments to `buffers`, and opens each blob with `open_blob`.
  void open(std::vector<MappedBlob>& buffers, os::FunctionRef<MappedBlob(Blob)> open_blob) const;

  /// `buffers` are what open() gave.
  [[nodiscard]] Message message(std::span<const MappedBlob> buffers) const {
    const bool is_attached = (word_ & with_attached_body) != 0;
    return {is_attached ? text_of(buffers.back()) : std::string_view(body_, body_size()),
            buffers.first(buffers.size() - (is_attached ? 1 : 0))};
  }

 private:
  friend class MessageWriter;

  struct Attachment {
    Blob blob;
    os::SharedMemory::Name region;  ///< Unless its size is zero.
  };

  [[nodiscard]] std::size_t body_size() const { return word_ & (with_attached_body - 1); }

  std::uint32_t word_;
  const char* body_;
  std::size_t count_ = 0;
  const char* attachments_ = nullptr;
};

}  // namespace shoal::pool
