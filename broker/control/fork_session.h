#pragma once

#include "broker/control/background_task.h"
#include "broker/sessions/snapshots/snapshot.h"

namespace bulkhead::control {

// A session that is being made from another. Unless it gets as far as Open, all that it stored is
// removed again, by the next broker if not by this one.
class SessionFork : public std::enable_shared_from_this<SessionFork> {
 public:
  // Claims `name`, or else `usual` with a number if that is taken.
  static Result<std::shared_ptr<SessionFork>> Begin(const BackgroundTask::Ref& chore,
                                                    const std::optional<std::string>& name,
                                                    const std::string& usual);
  SessionFork(BackgroundTask::Ref chore, sessions::SessionRecord record)
      : chore_(std::move(chore)), record_(std::move(record)) {}
  SessionFork(const SessionFork&) = delete;
  SessionFork& operator=(const SessionFork&) = delete;
  ~SessionFork();

  sessions::SessionFolder folder() const;

  sessions::SessionRecord& record() { return record_; }
  // Takes the rest of that from another's.
  void Resemble(const sessions::SessionRecord& other);
  // Adds it to the directory.
  Result<sessions::Directory::Session> Open();

  // Makes the session's folder. It runs off the loop.
  using WriteFiles =
      std::function<Result<void>(const snapshots::Info&, const topologies::Topology&)>;
  // Gives it a snapshot's topology and ledger, and leaves it ready for Open.
  void Fill(std::shared_ptr<const snapshots::Snapshot> snapshot, WriteFiles write_files,
            std::function<void(Result<void>)> done);

  // Fills it from a snapshot, which it keeps as `label`, opens it, and answers the chore's call.
  void Restore(std::shared_ptr<const snapshots::Snapshot> snapshot, std::string label,
               secrets::Secrets secrets);

 private:
  Result<void> FillFolder(const WriteFiles& write_files, const Limits& limits);
  void FillLedger(std::function<void(Result<void>)> done);

  BackgroundTask::Ref chore_;
  sessions::SessionRecord record_;
  std::shared_ptr<const snapshots::Snapshot> snapshot_;
  Fd ledger_;
  bool is_open_ = false;
};

}  // namespace bulkhead::control
