#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/channel/channel.h"
#include "base/fd.h"

namespace bulkhead::cli {

// What a command made, as a message carries it.
struct JobOutput {
  wire::Body body;
  std::vector<wire::Attachment> artifacts;
};

// A command's stdout: in memory while it fits a body, and after that in a file.
class Capture {
 public:
  // `folder` is the message's.
  Capture(std::filesystem::path folder, size_t max_body)
      : folder_(std::move(folder)), max_body_(max_body) {}

  Result<void> Add(std::string_view bytes);

  // Stores the files of the `out` folder, and long stdout as one more, named "stdout".
  Result<JobOutput> Collect(agentlink::Channel& channel) const;

 private:
  std::filesystem::path folder_;
  size_t max_body_;
  std::string bytes_;
  Fd spill_;
};

}  // namespace bulkhead::cli
