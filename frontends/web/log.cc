#include "frontends/web/log.h"

#include <unistd.h>

#include <mutex>

#include "base/fd.h"

namespace bulkhead::web {

void Log(std::string_view level, std::string_view message, const PackedFields& details) {
  PackedFields line;
  line.Add("at", Now()).Add("level", level).Add("message", message).Append(details);
  const std::string text = line.Json() + '\n';
  static std::mutex stderr_turn;
  const std::scoped_lock lock(stderr_turn);
  std::ignore = WriteAll(STDERR_FILENO, text);
}

}  // namespace bulkhead::web
