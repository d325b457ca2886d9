#include "base/result.h"

#include <array>
#include <cstdio>
#include <cstdlib>

namespace bulkhead {
namespace {

struct CodeRow {
  Code code;
  std::string_view name;
  int exit_code;
};

constexpr std::array kCodes = {
    CodeRow{Code::kFailed, "failed", 1},
    CodeRow{Code::kInvalid, "invalid", 2},
    CodeRow{Code::kUnsupported, "unsupported", 2},
    CodeRow{Code::kTooLarge, "too_large", 2},
    CodeRow{Code::kDenied, "denied", 3},
    CodeRow{Code::kTimeout, "timeout", 4},
    CodeRow{Code::kFull, "full", 4},
    CodeRow{Code::kNotFound, "not_found", 1},
    CodeRow{Code::kNotHeld, "not_held", 1},
    CodeRow{Code::kConflict, "conflict", 1},
    CodeRow{Code::kGone, "gone", 1},
    CodeRow{Code::kDead, "dead", 1},
    CodeRow{Code::kCancelled, "cancelled", 1},
    CodeRow{Code::kStopped, "stopped", 1},
    CodeRow{Code::kStorage, "storage", 1},
    CodeRow{Code::kUnavailable, "unavailable", 1},
    CodeRow{Code::kRejected, "rejected", 3},
    CodeRow{Code::kDeadlock, "deadlock", 1},
};

const CodeRow& RowOf(Code code) {
  for (const CodeRow& row : kCodes) {
    if (row.code == code) return row;
  }
  return kCodes.front();
}

}  // namespace

std::string_view CodeName(Code code) { return RowOf(code).name; }

int ExitCodeFor(Code code) { return RowOf(code).exit_code; }

Code CodeFromName(std::string_view name) {
  for (const CodeRow& row : kCodes) {
    if (row.name == name) return row.code;
  }
  return Code::kFailed;
}

void FailCheck(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: check failed: %s\n", file, line, condition);
  std::abort();
}

}  // namespace bulkhead
