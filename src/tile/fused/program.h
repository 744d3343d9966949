#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

// Element-wise steps on arrays of one shape, as a graph in the order in which they can run.
namespace shoal::tile {

inline constexpr std::size_t most_axes = 8;
inline constexpr std::size_t most_operands = 4;

/// Works on `*count` elements. Its operands are the inputs and then the outputs, each with a stride
/// in bytes. This is the form of NumPy's inner loops. Any thread may call it, and it never throws.
struct Loop {
  using Function = void(char** operands, const std::intptr_t* count, const std::intptr_t* strides,
                        void* data);

  Function* function = nullptr;
  void* data = nullptr;
  bool ignores_strides = false;  ///< It needs operands without gaps.
};

/// Has the program's shape. Its elements are aligned.
struct Array {
  char* data;
  std::vector<std::int64_t> strides;  ///< In bytes. Zero where it is broadcast.
};

/// Either comes from a source, or is the output of one step. Only the latter can have a target.
/// A target may be the very same array as a source, and must otherwise lie apart from all arrays.
struct Value {
  std::size_t item_bytes;
  std::optional<Array> source{};
  std::optional<Array> target{};
};

struct Step {
  Loop loop;
  std::vector<std::size_t> inputs;  ///< Places in Program::values.
  std::vector<std::size_t> outputs;
};

/// Keeps an accumulator for each element of a result.
struct Reducer {
  Loop fold;    ///< (accumulator, element) to accumulator. Its stride is 0 for a single one.
  Loop merge;   ///< (accumulator, accumulator) to accumulator
  Loop finish;  ///< Accumulator to result
  std::vector<char> identity;  ///< A new accumulator
};

struct Reduction {
  std::size_t value;
  Reducer reducer;
  Array target;  ///< Of the value's type. The axes with a stride of 0 are reduced.
};

struct Program {
  std::vector<std::int64_t> shape;  ///< Not empty, and with no size of 0.
  std::vector<Value> values;
  std::vector<Step> steps;
  std::optional<Reduction> reduction{};
};

}  // namespace shoal::tile
