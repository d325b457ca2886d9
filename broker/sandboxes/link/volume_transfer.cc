#include "broker/sandboxes/link/volume_transfer.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <system_error>

#include "agentlink/python/archive.h"
#include "agentlink/supervisor/box.h"
#include "agentlink/supervisor/tree_stream.h"
#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "broker/sandboxes/backend/etc.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/seed_delivery.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr const char* kKitPython = "agentlink.zip";
constexpr const char* kKitGitConfig = "gitconfig";
// For an agent that has no `limits.disk`.
constexpr uint64_t kMostFetched = 16 * kGiB;
// A box may be slow, but not for ever: `down` waits for it.
constexpr Duration kLeastFetchPatience = std::chrono::seconds(30);
constexpr Duration kLongestFetch = std::chrono::minutes(30);

Result<void> MakeKit(const fs::path& kit, const std::string& instance) {
  std::error_code error;
  fs::create_directories(kit, error);
  if (error) return SystemError(error.value(), "cannot create " + kit.native());
  BH_TRY(ReplaceFile(kit / kKitPython, agentlink::PythonArchive(), false));
  return ReplaceFile(kit / kKitGitConfig, GitIdentity(instance), false);
}

Result<void> SendFiles(const Fd& socket, const LifeSpec& spec) {
  BH_ASSIGN(VolumeSources sources, PrepareSources(spec));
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
    const Layer layer{spec.layers / name};
    for (const fs::path& part : {layer.workspace(), layer.home()}) {
      BH_ASSIGN(const supervisor::TreeSummary summary, supervisor::SummarizeTree({part}));
      most += std::min(summary.cost, UINT64_MAX - most);
    }
  }
  return most;
}

// A part that has not changed is not made.
Result<void> FetchFiles(const Fd& socket, const LifeSpec& spec, std::atomic<uint64_t>& progress) {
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

// A crash in here leaves the box, so the next broker fetches it all again.
Result<void> InstallFetched(const LifeSpec& spec) {
  const LifeFolder folder{spec.folder};
  const Volume fetched{folder.fetched()};
  const Volume volume{spec.volume};
  if (access(fetched.workspace().c_str(), F_OK) == 0) {
    BH_TRY(Exchange(fetched.workspace(), volume.workspace()));
    BH_TRY(ReplaceFile(volume.whole(), "", false));
    ConfirmSeed(spec);
  } else if (access((folder.kit() / kSeedUpdate).c_str(), F_OK) == 0) {
    ConfirmSeed(spec);  // The update had nothing to change.
  }
  if (access(fetched.home().c_str(), F_OK) == 0) BH_TRY(Exchange(fetched.home(), volume.home()));
  // A fork's base would bring back what was deleted. It is cleared away with the life's folder.
  for (const auto part : {&Volume::workspace, &Volume::home}) {
    const std::filesystem::path old = (fetched.*part)();
    if (access(old.c_str(), F_OK) != 0) continue;
    std::rename((volume.base().*part)().c_str(), (old.native() + "-base").c_str());
  }
  return {};
}

}  // namespace

Layout RemoteLayout(const Remote& remote) {
  const supervisor::RunFolder run{remote.run};
  Layout layout{.workspace = remote.workspace,
                .home = remote.home,
                .socket = run.agent_socket(),
                .seed = run.kit() / kSeedUpdate,
                .programs = remote.programs,
                .python = run.kit() / kKitPython,
                .env = remote.env};
  layout.env.erase("HOME");  // Or what the agent leaves there would not be kept.
  layout.env.insert(
      {{"GIT_CONFIG_SYSTEM", run.kit() / kKitGitConfig}, {"PIP_BREAK_SYSTEM_PACKAGES", "1"}});
  return layout;
}

VolumeTransfer::VolumeTransfer(Loop& loop, LinkDriver& link, uint64_t channel, const LifeSpec& spec,
                               const Remote& remote, Way way,
                               std::function<void(Result<void>)> done)
    : loop_(loop),
      channel_id_(channel),
      spec_(spec),
      way_(way),
      patience_(std::max(remote.grace, kLeastFetchPatience)),
      done_(std::move(done)) {
  if (const Result<void> begun = Begin(link, remote); !begun) {
    timer_.Set({}, [this, begun] { Finish(begun); });
  } else if (way_ == Way::kBack) {
    WatchProgress({}, 0);
  }
}

VolumeTransfer::~VolumeTransfer() {
  if (!thread_.joinable()) return;
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

Result<void> VolumeTransfer::Begin(LinkDriver& link, const Remote& remote) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FailErrno("cannot make a socket");
  }
  socket_.Reset(ends[0]);
  supervisor::Transfer transfer{
      channel_id_, way_ == Way::kBack, remote.workspace, remote.home, {remote.programs}};
  for (const topologies::Mount& mount : spec_.agent.mounts) transfer.excluded.push_back(mount.to);
  link.Send(transfer);
  channel_.emplace(loop_, link, channel_id_, Fd(ends[1]), [this] { channel_.reset(); });
  try {
    thread_ = std::thread([this, alive = std::weak_ptr(alive_)] {
      const Result<void> result =
          way_ == Way::kOut ? SendFiles(socket_, spec_) : FetchFiles(socket_, spec_, progress_);
      loop_.Post([this, alive, result] {
        if (!alive.expired()) Finish(result && way_ == Way::kBack ? InstallFetched(spec_) : result);
      });
    });
  } catch (const std::system_error& error) {
    return SystemError(error.code().value(), "cannot start a thread");
  }
  return {};
}

void VolumeTransfer::WatchProgress(Duration spent, uint64_t seen) {
  timer_.Set(patience_, [this, spent = spent + patience_, seen] {
    if (progress_ == seen) {
      return Finish(Fail(Code::kTimeout, "nothing came for {}", FormatDuration(patience_)));
    }
    if (spent < kLongestFetch) return WatchProgress(spent, progress_);
    Finish(Fail(Code::kTimeout, "they had not all come after {}", FormatDuration(spent)));
  });
}

void VolumeTransfer::Finish(Result<void> result) {
  alive_.reset();
  timer_.Cancel();
  shutdown(socket_.get(), SHUT_RDWR);
  std::exchange(done_, nullptr)(std::move(result));
}

}  // namespace bulkhead::sandbox
