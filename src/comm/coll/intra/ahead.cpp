// A small broadcast, whose root has no result to get wrong and so does not wait. The others compare
// all calls before they read. If those differ, the root learns of it in a later call, or as it
// ends.
#include "comm/coll/intra/algorithms.h"

namespace shoal::comm {

void broadcast_ahead(Channel& channel, const View& data, int root) {
  const bool is_root = channel.local_rank() == root;
  const std::size_t bytes = data.bytes();
  const bool is_open = channel.open({.bytes = bytes, .is_all = true, .lone_writer = root}, [&] {
    if (is_root) data.read(0, bytes, channel.window(root, 0));
  });
  if (!is_open || is_root) return;
  if (channel.local_size() == 2) return data.take(0, bytes, channel.window(root, 0));
  data.write(0, bytes, channel.window(root, 0));
}

}  // namespace shoal::comm
