#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "sched/cost_file/csv.h"

namespace shoal::sched {

/// The cells of a file that hold its costs. Faults throw std::invalid_argument with their line.
class CostColumn {
 public:
  /// `wanted` is a name in the header, or a number from 1.
  CostColumn(std::string_view text, const Dialect& dialect,
             const std::optional<std::string>& wanted);

  [[nodiscard]] char separator() const { return dialect_.separator; }
  [[nodiscard]] const Row& last_row() const { return last_; }
  /// Such as `column "seconds"`.
  [[nodiscard]] std::string describe() const;

  void for_each(const std::function<void(std::size_t line, const std::string& cell)>& visit) const;

 private:
  void survey();
  void find_named(std::string_view name);
  void skip_titles_of_column();
  std::optional<Row> skip_titles_of_table();
  [[nodiscard]] std::size_t numbered(const std::string& wanted) const;
  [[nodiscard]] std::set<std::size_t> numeric_columns() const;
  [[nodiscard]] std::size_t only_numeric_column() const;
  [[nodiscard]] std::string cell_of(const Row& row) const;
  [[nodiscard]] bool starts_with_header() const;
  void check_comment(const Row& row) const;
  void check_width(const Row& row) const;

  std::string_view text_;
  Dialect dialect_;
  bool is_table_ = false;  ///< Rather than a single column.
  Row first_;              ///< The header, or else the first item.
  Row last_;
  std::size_t index_ = 0;
  bool has_header_ = false;
};

}  // namespace shoal::sched
