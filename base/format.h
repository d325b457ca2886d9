#pragma once

// Formats text, and makes errors from formatted text.

#include <fmt/core.h>

#include <cerrno>
#include <string>

#include "base/result.h"

namespace bulkhead {

// Use these in place of fmt::format: they link statically, which the distribution's fmt does not.
std::string VFormat(fmt::string_view format, fmt::format_args arguments);

template <class... Args>
std::string Format(fmt::format_string<const Args&...> format, const Args&... arguments) {
  return VFormat(format, fmt::make_format_args(arguments...));
}

template <class... Args>
[[gnu::cold]] Error Fail(Code code, fmt::format_string<const Args&...> format,
                         const Args&... arguments) {
  return {code, Format(format, arguments...)};
}

// "`what`: the reason for `number`". A full or failing disk gives kStorage.
Error SystemError(int number, const std::string& what);

// SystemError for the last system call: FailErrno("cannot open {}", path).
template <class... Args>
[[gnu::cold]] Error FailErrno(fmt::format_string<const Args&...> format, const Args&... arguments) {
  const int number = errno;
  return SystemError(number, Format(format, arguments...));
}

// The same failure under another description: "`what`: the reason".
Error Reworded(const Error& error, const std::string& what);
template <class T>
Result<T> Reworded(Result<T> result, const std::string& what) {
  return result ? std::move(result) : Result<T>(Reworded(result.error(), what));
}

}  // namespace bulkhead
