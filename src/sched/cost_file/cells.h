#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

// What a cell of a file of costs holds, and how messages speak of it.
namespace shoal::sched {

/// Throws std::invalid_argument.
[[noreturn]] void refuse(std::size_t line, std::string_view why);

/// For a message: in quotes, short, and without control characters.
std::string shown(std::string_view cell);

std::string_view trimmed(std::string_view text);

/// Whatever the case of their ASCII letters.
bool are_alike(std::string_view one, std::string_view other);

/// Whether what comes before any colon is like one of `words`.
bool is_among(std::string_view cell, std::initializer_list<std::string_view> words);

/// With either decimal mark.
bool is_number(std::string_view cell);

/// A number, also with a unit or as a clock shows it.
bool is_amount(std::string_view cell);

/// Rather than a bad value, which must not vanish as a header.
bool is_name(std::string_view cell);

}  // namespace shoal::sched
