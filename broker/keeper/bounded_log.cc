#include "broker/keeper/bounded_log.h"

#include <fcntl.h>

#include <tuple>

namespace bulkhead::client {

void BoundedLog::Append(std::string_view text) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path_, error);
  if (!error && size + text.size() > limit_) {
    std::filesystem::rename(path_, path_.native() + ".1", error);
  }
  // Opened each time, so that the user may delete it.
  if (const Result<Fd> file = Open(path_, O_WRONLY | O_CREAT | O_APPEND)) {
    std::ignore = WriteAll(file->get(), text);
  }
}

}  // namespace bulkhead::client
