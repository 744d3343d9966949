#include "comm/shm/tree.h"

#include <cstring>

namespace shoal::comm {
namespace {

// The count is free again long before its slot comes round: the last rank has yet to pass on.
bool is_last_of(std::size_t branches, std::atomic<std::uint32_t>& count) {
  count_write(&count);
  // Acquire and release: the last rank sees all that the others have written, and passes it on.
  if (count.fetch_add(1, std::memory_order_acq_rel) + 1 < branches) return false;
  count.store(0, std::memory_order_relaxed);
  return true;
}

}  // namespace

Tree::Tree(const Segment& segment, const TreeShape& shape)
    : segment_(segment),
      path_(shape.path_of(segment.local_rank())),
      top_(segment.home(path_.back().host).junction) {}

const Header& Tree::header_of(TreeShape::Branch branch, std::uint64_t exchange) const {
  const Home& home = segment_.home(branch.rank);
  return (branch.is_junction ? home.junction.headers : home.headers)[exchange % slot_count];
}

// Returns how the branches differ from this rank.
unsigned Tree::sum_up(const TreeShape::Junction& junction, std::uint64_t exchange,
                      const Cargo& cargo) const {
  const Header& mine = segment_.header(segment_.local_rank(), exchange);
  unsigned differences = 0;
  for (const TreeShape::Branch branch : junction.branches) {
    const Header& theirs = header_of(branch, exchange);
    count_read(&theirs);
    // Relaxed: the count has ordered it.
    differences |= theirs.flag.load(std::memory_order_relaxed) % (1U << Header::difference_bits);
    if (theirs.fingerprint != mine.fingerprint) differences |= Header::calls_differ;
    if (cargo.has_key &&
        std::memcmp(theirs.payload.data(), mine.payload.data(), sizeof(std::uint64_t)) != 0) {
      differences |= Header::keys_differ;
    }
  }
  if (differences != 0 || cargo.packed_bytes == 0) return differences;
  for (const TreeShape::Branch branch : junction.branches) {
    if (branch.is_junction) continue;
    std::byte* place = cargo.board + (index(branch.rank) * cargo.packed_bytes);
    count_write(place, cargo.packed_bytes);
    std::memcpy(place, header_of(branch, exchange).payload.data(), cargo.packed_bytes);
  }
  return differences;
}

bool Tree::open(std::uint64_t exchange, const Cargo& cargo,
                os::FunctionRef<void()> conclude) const {
  const Header& mine = segment_.header(segment_.local_rank(), exchange);
  for (const TreeShape::Junction& shape : path_) {
    Junction& junction = segment_.home(shape.host).junction;
    if (!is_last_of(shape.branches.size(), junction.opened[exchange % slot_count])) return false;
    const unsigned differences = sum_up(shape, exchange, cargo);
    Header& header = junction.headers[exchange % slot_count];
    count_write(&header);
    if (&junction != &top_) {
      header.fingerprint = mine.fingerprint;
      if (cargo.has_key) header.payload = mine.payload;
    } else if (differences == 0) {
      conclude();
    }
    // Release: at the top, it pairs with the acquire in Flags::have_all_passed().
    header.flag.store((exchange << Header::difference_bits) | differences,
                      std::memory_order_release);
  }
  return true;
}

bool Tree::arrive(std::uint64_t step) const {
  for (const TreeShape::Junction& shape : path_) {
    Junction& junction = segment_.home(shape.host).junction;
    if (!is_last_of(shape.branches.size(), junction.stepped[step % slot_count])) return false;
  }
  // No later step can complete before this store, since that needs this rank too.
  count_write(&top_.steps);
  // Release: pairs with the acquire in Flags::have_all_passed().
  top_.steps.value.store(step, std::memory_order_release);
  return true;
}

}  // namespace shoal::comm
