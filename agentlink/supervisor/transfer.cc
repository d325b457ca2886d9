#include "agentlink/supervisor/transfer.h"

#include <unistd.h>

#include <array>

#include "agentlink/supervisor/tree_stream.h"
#include "base/format.h"

namespace bulkhead::supervisor {
namespace {

constexpr int kTransferFd = 3;

// One of the folders that are sent back, and what it was like when it had arrived.
struct VolumePart {
  std::string Fingerprint() const {
    const Result<TreeSummary> summary = SummarizeTree({folder}, exclusions);
    return summary ? std::to_string(summary->fingerprint) : "";
  }

  bool IsUnchanged() const {
    const Result<std::string> then = ReadFile(record, kKiB);
    return then && !then->empty() && *then == Fingerprint();
  }

  std::string folder;
  std::filesystem::path record;
  Exclusions exclusions;
};

std::array<VolumePart, 2> PartsOf(const Transfer& transfer, const RunFolder& run) {
  std::vector<std::string> paths = transfer.excluded;
  // A provider may have put any of these in another.
  paths.insert(paths.end(), {transfer.workspace, transfer.home, run.path});
  const Exclusions exclusions(paths);
  return {{{transfer.workspace, run.path / "workspace.arrived", exclusions},
           {transfer.home, run.path / "home.arrived", exclusions}}};
}

Result<void> TakeFilesIn(const Transfer& transfer, const RunFolder& run) {
  const std::array<VolumePart, 2> parts = PartsOf(transfer, run);
  TreeReceiver receiver(kTransferFd, {.replaces = true, .exclusions = parts[0].exclusions});
  for (const VolumePart& part : parts) BH_TRY(receiver.Receive(part.folder));
  BH_TRY(receiver.Receive(run.kit()));
  for (const VolumePart& part : parts) BH_TRY(ReplaceFile(part.record, part.Fingerprint(), false));
  return {};
}

void SendFilesBack(const Transfer& transfer, const RunFolder& run) {
  for (const VolumePart& part : PartsOf(transfer, run)) {
    if (part.IsUnchanged()) {
      SendInPlaceOfTree(kTransferFd, TreeRecord::Kind::kUnchanged);
    } else if (!SendTree(kTransferFd, {part.folder}, part.exclusions)) {
      return;
    }
  }
}

}  // namespace

Result<Fd> StartTransfer(const Transfer& transfer, const RunFolder& run) {
  BH_ASSIGN(SocketPair sockets, MakeSocketPair());
  const pid_t child = fork();
  if (child < 0) return FailErrno("cannot start a process");
  if (child > 0) return std::move(sockets.ours);

  dup2(sockets.theirs.get(), kTransferFd);
  closefrom(kTransferFd + 1);
  if (transfer.back) {
    SendFilesBack(transfer, run);
  } else {
    const Result<void> taken = TakeFilesIn(transfer, run);
    static_cast<void>(WriteAll(kTransferFd, taken ? Transfer::kTaken : taken.error().message));
  }
  _exit(0);
}

}  // namespace bulkhead::supervisor
