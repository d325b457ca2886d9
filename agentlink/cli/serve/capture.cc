#include "agentlink/cli/serve/capture.h"

#include <fcntl.h>

#include <algorithm>

#include "agentlink/artifact/files.h"
#include "agentlink/artifact/transfer.h"
#include "base/format.h"

namespace bulkhead::cli {
namespace {

// The most attachments that the broker takes with one message.
constexpr size_t kMostFiles = 1000;

}  // namespace

Result<void> Capture::Add(std::string_view bytes) {
  bytes_ += bytes;
  if (!spill_ && bytes_.size() <= max_body_) return {};
  if (!spill_) {
    BH_ASSIGN(spill_, Open(folder_ / "stdout", O_RDWR | O_CREAT | O_TRUNC));
  }
  const Result<void> written = WriteAll(spill_.get(), bytes_);
  bytes_.clear();
  if (written) return {};
  return Fail(Code::kFailed, "cannot keep the command's stdout: {}", written.error().message);
}

Result<JobOutput> Capture::Collect(agentlink::Channel& channel) const {
  const std::filesystem::path out = folder_ / "out";
  std::vector<std::string> names;
  // A command that removed the folder has made no files.
  if (const Fd folder(open(out.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)); folder) {
    BH_ASSIGN(names, artifact::ListFolder(folder.get(), "$AGENTLINK_OUT"));
  } else if (errno != ENOENT) {
    return FailErrno("cannot open $AGENTLINK_OUT");
  }
  if (names.size() > kMostFiles) {
    return Fail(Code::kTooLarge,
                "$AGENTLINK_OUT has {} entries, and each would be an attachment; put them in a "
                "folder, or keep to {}",
                names.size(), kMostFiles);
  }
  JobOutput product{.body = wire::Body::Of(bytes_)};
  for (const std::string& name : names) {
    BH_ASSIGN(product.artifacts.emplace_back(), artifact::Put(channel, out / name));
  }
  if (spill_) {
    std::string name = "stdout";
    for (int n = 1; std::ranges::count(names, name) > 0; ++n) name = Format("stdout.{}", n);
    BH_ASSIGN(product.artifacts.emplace_back(), artifact::PutFile(channel, name, spill_.get()));
  }
  return product;
}

}  // namespace bulkhead::cli
