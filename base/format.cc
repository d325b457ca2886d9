#include "base/format.h"

#include <fmt/format.h>

#include <system_error>

namespace bulkhead {

std::string VFormat(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

Error SystemError(int number, const std::string& what) {
  const bool disk = number == ENOSPC || number == EDQUOT || number == EIO;
  return {disk ? Code::kStorage : Code::kFailed,
          what + ": " + std::generic_category().message(number), number};
}

Error Reworded(const Error& error, const std::string& what) {
  if (error.number != 0) return SystemError(error.number, what);
  return {error.code, what + ": " + error.message};
}

}  // namespace bulkhead
