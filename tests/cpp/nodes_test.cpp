// What only a group on several nodes has. The other suites run there too.
#include <algorithm>
#include <numeric>

#include "ranks.h"

namespace shoal::test {
namespace {

using testing::Each;
using Ints = std::vector<int>;

TEST(Nodes, every_root_reaches_many_nodes_by_tree_and_by_chain) {
  constexpr int ranks = 37;
  const Job job{.ranks = ranks, .spread = Spread::pairs, .tuning = tiny_tuning};
  run_ranks(job, [](const Group& world) {
    const int me = world.rank();
    for (const int root : {0, 7, 20, 36}) {
      for (const std::size_t count : {1, 400, 2000}) {
        Ints x(count, me);
        world.broadcast(x, root);
        EXPECT_THAT(x, Each(root));
        std::ranges::fill(x, me);
        world.reduce(x, root);
        EXPECT_THAT(x, Each(me == root ? ranks * (ranks - 1) / 2 : me));
        world.all_reduce(x, Op::min);
        EXPECT_THAT(x, Each(root == 0 ? 1 : 0));
      }
    }
    Ints counting(ranks);
    std::iota(counting.begin(), counting.end(), 0);
    EXPECT_EQ(world.all_gather_object(me), counting);
    world.all_to_all(counting, counting);
    EXPECT_THAT(counting, Each(me));
    EXPECT_EQ(world.split(me % 3).all_gather_object(me).back(), me % 3 == 0 ? 36 : 33 + (me % 3));
  });
}

TEST(Nodes, one_odd_node_among_many_breaks_the_call_on_all) {
  run_ranks({.ranks = 13, .spread = Spread::apart}, [](const Group& world) {
    Ints x(world.rank() == 5 ? 3 : 4);
    EXPECT_THAT([&] { world.broadcast(x, 0); }, throws<MismatchError>("rank 5", "int32[3]"));
  });
}

}  // namespace
}  // namespace shoal::test
