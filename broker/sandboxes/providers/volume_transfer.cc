#include "broker/sandboxes/providers/volume_transfer.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>

#include "agentlink/python/archive.h"
#include "agentlink/supervisor/box.h"
#include "agentlink/supervisor/tree_stream.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/limits.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/sandboxes/backend/etc.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/backend/seed_delivery.h"

namespace bulkhead::providers {
namespace {

using sandbox::BoxLink;
using sandbox::LifeFolder;
using sandbox::LifeSpec;
using sandbox::Volume;

constexpr const char* kKitPython = "agentlink.zip";
constexpr const char* kKitGitConfig = "gitconfig";
// For an agent that has no `limits.disk`.
constexpr uint64_t kMostFetched = 16 * kGiB;
// A box may be slow, but not for ever: `down` waits for it.
constexpr Duration kLeastFetchPatience = std::chrono::seconds(30);
constexpr Duration kLongestFetch = std::chrono::minutes(30);

Result<void> MakeKit(const fs::path& kit, const std::string& instance) {
  BH_TRY(MakeFolders(kit));
  BH_TRY(ReplaceFile(kit / kKitPython, agentlink::PythonArchive(), false));
  return ReplaceFile(kit / kKitGitConfig, sandbox::GitIdentity(instance), false);
}

Result<void> WriteFiles(const Fd& socket, const LifeSpec& spec) {
  BH_ASSIGN(sandbox::VolumeSources sources, PrepareSources(spec));
  if (spec.seed && !spec.seed->is_update) {
    sources.workspace.insert(sources.workspace.begin(), spec.seed->folder);
  }
  const fs::path kit = LifeFolder{spec.folder}.kit();
  BH_TRY(MakeKit(kit, spec.instance));
  for (const supervisor::TreeLayers& layers : {sources.workspace, sources.home, {kit}}) {
    const Result<void> sent = supervisor::SendTree(socket.get(), layers);
    if (!sent && sent.error().code != Code::kGone) return sent;
  }
  shutdown(socket.get(), SHUT_WR);
  // One read, since the box may have hung up on the rest of what it was sent.
  std::array<char, kKiB> answer;
  const ssize_t size = recv(socket.get(), answer.data(), answer.size(), MSG_WAITALL);
  const std::string_view said(answer.data(), std::max<ssize_t>(size, 0));
  if (said == supervisor::Transfer::kTaken) return {};
  return Error{Code::kFailed, said.empty() ? "the copy was cut short" : Excerpt(said, 300)};
}

// A limit is on what an agent adds to its template and its `workspace`.
Result<uint64_t> MostToFetch(const LifeSpec& spec) {
  uint64_t most = spec.agent.limits.disk.value_or(kMostFetched);
  std::vector<std::string> names = spec.root.layers;
  if (spec.snapshot) names.push_back(*spec.snapshot);
  for (const std::string& name : names) {
    const sandbox::Layer layer{spec.layers / name};
    for (const fs::path& part : {layer.workspace(), layer.home()}) {
      BH_ASSIGN(const supervisor::TreeSummary summary, supervisor::SummarizeTree({part}));
      most += std::min(summary.cost, UINT64_MAX - most);
    }
  }
  return most;
}

// A part that has not changed is not made.
Result<void> ReadFiles(const Fd& socket, const LifeSpec& spec, std::atomic<uint64_t>& progress) {
  const Volume fetched{LifeFolder{spec.folder}.fetched()};
  BH_TRY(RemoveTree(fetched.folder));  // An earlier broker's.
  BH_ASSIGN(const uint64_t most, MostToFetch(spec));
  supervisor::TreeReceiver receiver(
      socket.get(),
      {.most_cost = most, .most_entries = Limits().tree_entries, .progress = &progress});
  BH_TRY(receiver.Receive(fetched.workspace()));
  BH_TRY(receiver.Receive(fetched.home()));
  return {};
}

// What was at `old` ends up in the life's folder, and goes with that.
Result<void> Exchange(const fs::path& fetched, const fs::path& old) {
  if (renameat2(AT_FDCWD, fetched.c_str(), AT_FDCWD, old.c_str(), RENAME_EXCHANGE) == 0) return {};
  const std::string aside = fetched.native() + ".old";  // Not every file system can exchange.
  if (std::rename(old.c_str(), aside.c_str()) == 0 || errno == ENOENT) {
    if (std::rename(fetched.c_str(), old.c_str()) == 0) return {};
  }
  const Error error = FailErrno("cannot replace {}", old.native());
  std::rename(aside.c_str(), old.c_str());
  return error;
}

Result<std::shared_ptr<Fd>> Begin(BoxLink& link, const LifeSpec& spec, const BoxPaths& inside,
                                  bool is_fetch) {
  supervisor::Transfer transfer{0, is_fetch, inside.workspace, inside.home, {inside.programs}};
  for (const topologies::Mount& mount : spec.agent.mounts) transfer.excluded.push_back(mount.to);
  BH_ASSIGN(Fd socket, link.BeginTransfer(std::move(transfer)));
  return std::make_shared<Fd>(std::move(socket));
}

// Ends the transfer if it stalls or goes on for too long, and says why.
Task<> WatchProgress(Loop& loop, BoxLink& link, const std::atomic<uint64_t>& progress,
                     Duration patience, std::optional<Error>& timeout) {
  uint64_t seen = 0;
  for (Duration spent = patience; !timeout; spent += patience) {
    co_await loop.Sleep(patience);
    if (std::exchange(seen, progress) == progress) {
      timeout = Fail(Code::kTimeout, "nothing came for {}", FormatDuration(patience));
    } else if (spent >= kLongestFetch) {
      timeout = Fail(Code::kTimeout, "they had not all come after {}", FormatDuration(spent));
    }
  }
  link.EndTransfer();
}

}  // namespace

sandbox::Layout LayoutOf(const LifeSpec& spec, const BoxPaths& inside) {
  const supervisor::RunFolder run{inside.run};
  sandbox::Layout layout{.workspace = inside.workspace,
                         .home = inside.home,
                         .socket = run.agent_socket(),
                         .programs = inside.programs,
                         .python = run.kit() / kKitPython,
                         .env = inside.env};
  // A whole seed goes with the volume, and leaves the supervisor nothing to copy.
  if (spec.seed && spec.seed->is_update) layout.seed = run.kit() / sandbox::kSeedUpdate;
  layout.env.erase("HOME");  // Or what the agent leaves there would not be kept.
  layout.env.insert(
      {{"GIT_CONFIG_SYSTEM", run.kit() / kKitGitConfig}, {"PIP_BREAK_SYSTEM_PACKAGES", "1"}});
  return layout;
}

// A transfer waits on the box, so it has a thread of its own.
Task<Result<void>> SendFiles(Loop& loop, BoxLink& link, const LifeSpec& spec,
                             const BoxPaths& inside) {
  BH_CO_ASSIGN(const std::shared_ptr<Fd> socket, Begin(link, spec, inside, /*is_fetch=*/false));
  const auto write = [socket, spec] { return WriteFiles(*socket, spec); };
  const Result<void> sent = co_await loop.OffloadLong(write);
  link.EndTransfer();
  co_return sent;
}

Task<Result<void>> FetchFiles(Loop& loop, BoxLink& link, const LifeSpec& spec,
                              const BoxPaths& inside, Duration grace) {
  BH_CO_ASSIGN(const std::shared_ptr<Fd> socket, Begin(link, spec, inside, /*is_fetch=*/true));
  const auto progress = std::make_shared<std::atomic<uint64_t>>();
  std::optional<Error> timeout;
  TaskGroup watching;
  watching.Spawn(
      WatchProgress(loop, link, *progress, std::max(grace, kLeastFetchPatience), timeout));
  const auto read = [socket, spec, progress] { return ReadFiles(*socket, spec, *progress); };
  const Result<void> fetched = co_await loop.OffloadLong(read);
  link.EndTransfer();
  if (timeout) co_return *timeout;
  co_return fetched;
}

// A crash in here leaves the box, so the next broker fetches it all again.
Result<void> InstallFetched(const LifeSpec& spec) {
  const LifeFolder folder{spec.folder};
  const Volume fetched{folder.fetched()};
  const Volume volume{spec.volume};
  if (access(fetched.workspace().c_str(), F_OK) == 0) {
    BH_TRY(Exchange(fetched.workspace(), volume.workspace()));
    BH_TRY(ReplaceFile(volume.whole(), "", false));
    ConfirmSeed(spec);
  } else if (access((folder.kit() / sandbox::kSeedUpdate).c_str(), F_OK) == 0) {
    ConfirmSeed(spec);  // The update had nothing to change.
  }
  if (access(fetched.home().c_str(), F_OK) == 0) BH_TRY(Exchange(fetched.home(), volume.home()));
  // A fork's base would bring back what was deleted. It is cleared away with the life's folder.
  for (const auto part : {&Volume::workspace, &Volume::home}) {
    const fs::path old = (fetched.*part)();
    if (access(old.c_str(), F_OK) != 0) continue;
    std::rename((volume.base().*part)().c_str(), (old.native() + "-base").c_str());
  }
  return {};
}

}  // namespace bulkhead::providers
