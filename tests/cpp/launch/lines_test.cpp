#include "launch/lines.h"

#include <gtest/gtest.h>

namespace shoal::test {
namespace {

TEST(Lines, bytes_are_held_until_their_line_ends) {
  launch::LineBuffer buffer;
  EXPECT_EQ(buffer.add("one"), "");
  EXPECT_EQ(buffer.add(" two\nthree\nfo"), "one two\nthree\n");
  EXPECT_EQ(buffer.add("ur"), "");
  EXPECT_EQ(buffer.flush(), "four");
  EXPECT_TRUE(buffer.empty());
}

TEST(Lines, an_endless_line_does_not_fill_memory) {
  launch::LineBuffer buffer;
  const std::string mebibyte(1U << 20U, 'x');
  std::size_t passed = 0;
  for (int count = 0; count < 40; ++count) passed += buffer.add(mebibyte).size();
  EXPECT_GT(passed, 20 * mebibyte.size());
  EXPECT_EQ(passed + buffer.flush().size(), 40 * mebibyte.size());
}

TEST(Lines, a_bar_is_given_up_to_its_last_return) {
  launch::LineBuffer buffer;
  EXPECT_EQ(buffer.add("a\r\nb"), "a\r\n");
  EXPECT_FALSE(buffer.is_redrawn());
  EXPECT_EQ(buffer.add("\r1%\r2"), "");
  EXPECT_EQ(buffer.flush_overdrawn(), "b\r1%");
  EXPECT_TRUE(buffer.is_redrawn());
  EXPECT_EQ(buffer.add("%\n"), "\r2%\n");
  EXPECT_FALSE(buffer.is_redrawn());
}

TEST(Lines, a_line_that_is_drawn_again_keeps_its_prefix) {
  launch::LineMerger merger;
  EXPECT_EQ(merger.merge(0, "[0] ", "1%\r2%\r"), "[0] 1%\r[0] 2%\r");
  EXPECT_EQ(merger.merge(0, "[0] ", "3%\r"), "[0] 3%\r");
  EXPECT_EQ(merger.merge(0, "[0] ", "\n"), "\n");
}

TEST(Lines, no_merged_line_has_two_authors) {
  launch::LineMerger merger;
  EXPECT_EQ(merger.merge(0, "[0] ", "a\n\nb"), "[0] a\n[0] \n[0] b");
  EXPECT_EQ(merger.merge(1, "[1] ", ""), "");
  EXPECT_EQ(merger.merge(0, "[0] ", "c"), "c");
  EXPECT_EQ(merger.merge(1, "[1] ", "d\n"), "\n[1] d\n");
  EXPECT_EQ(merger.merge(0, "[0] ", "e\n"), "[0] e\n");
}

}  // namespace
}  // namespace shoal::test
