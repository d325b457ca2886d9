#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/link/port_channel.h"

namespace bulkhead::sandbox {

// Where things are in a remote box once a VolumeTransfer has sent them.
Layout RemoteLayout(const Remote& remote);

// Carries a remote life's files over its link, one way. The link must outlast it.
class VolumeTransfer {
 public:
  enum class Way {
    kOut,   // The volume over its layers, the seed, and the Python package.
    kBack,  // The workspace and home. They replace the volume's only once both are whole.
  };

  // `done` runs once, on the loop, unless this is destroyed first; and it may destroy it.
  VolumeTransfer(Loop& loop, LinkDriver& link, uint64_t channel, const LifeSpec& spec,
                 const Remote& remote, Way way, std::function<void(Result<void>)> done);
  ~VolumeTransfer();

  uint64_t channel() const { return channel_id_; }
  // Data, Credit or Close. It fails if the supervisor has broken the rules.
  Result<void> Take(const auto& frame) { return channel_ ? channel_->Take(frame) : Result<void>(); }

 private:
  Result<void> Begin(LinkDriver& link, const Remote& remote);
  void WatchProgress(Duration spent, uint64_t seen);
  void Finish(Result<void> result);

  Loop& loop_;
  const uint64_t channel_id_;
  const LifeSpec spec_;
  const Way way_;
  const Duration patience_;
  std::function<void(Result<void>)> done_;
  std::optional<PortChannel> channel_;
  Timer timer_{loop_};
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();

  // It waits on the box, so it must not be one of the loop's few.
  std::thread thread_;
  Fd socket_;  // The thread's end of the channel.
  std::atomic<uint64_t> progress_ = 0;
};

}  // namespace bulkhead::sandbox
