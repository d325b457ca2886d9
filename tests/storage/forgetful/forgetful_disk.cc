#include "tests/storage/forgetful/forgetful_disk.h"

#include <rocksdb/env.h>
#include <rocksdb/file_system.h>

#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>
#include <random>

namespace bulkhead::storage {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

// What the disk would hold after a power loss, for each file made since the last one.
struct State {
  struct File {
    uint64_t length = 0;
    uint64_t synced = 0;
    bool listed = false;  // In its folder.
  };

  template <class Action>
  IOStatus Change(Action action) {
    const std::lock_guard lock(mutex);
    return powered ? action() : IOStatus::IOError("the power is off");
  }

  // A sync keeps only what was there when it began. Nothing really needs to reach the disk.
  IOStatus SyncFile(const std::string& path) {
    std::unique_lock lock(mutex);
    const uint64_t length = files[path].length;
    if (path.ends_with(".log")) ++log_syncs;
    released.wait(lock, [&] { return !holding; });
    if (!powered || (failing && path.ends_with(*failing)))
      return IOStatus::IOError("Input/output error");
    files[path].synced = length;
    return IOStatus::OK();
  }

  void ListAll() {
    for (auto& entry : files) entry.second.listed = true;
  }

  std::mutex mutex;
  std::condition_variable released;
  std::map<std::string, File> files;
  bool powered = true;
  std::optional<std::string> failing;  // The end of the names whose syncs fail.
  bool holding = false;
  uint64_t log_syncs = 0;
};

class WritableFile final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  WritableFile(std::unique_ptr<rocksdb::FSWritableFile> file, std::string path, State& state)
      : FSWritableFileOwnerWrapper(std::move(file)), path_(std::move(path)), state_(state) {}

  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  IODebugContext* debug) override {
    return state_.Change([&] {
      state_.files[path_].length += data.size();
      return target()->Append(data, options, debug);
    });
  }
  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  const rocksdb::DataVerificationInfo&, IODebugContext* debug) override {
    return Append(data, options, debug);
  }
  IOStatus Sync(const IOOptions&, IODebugContext*) override { return state_.SyncFile(path_); }
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return state_.SyncFile(path_); }

 private:
  const std::string path_;
  State& state_;
};

class Folder final : public rocksdb::FSDirectory {
 public:
  explicit Folder(State& state) : state_(state) {}

  IOStatus Fsync(const IOOptions&, IODebugContext*) override {
    return state_.Change([&] {
      if (state_.failing == "") return IOStatus::IOError("Input/output error");
      state_.ListAll();
      return IOStatus::OK();
    });
  }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }

 private:
  State& state_;
};

void Forget(const std::string& path, const State::File& file, ForgetfulDisk::Tail tail,
            std::mt19937_64& random) {
  using Tail = ForgetfulDisk::Tail;
  const auto between = [&](uint64_t low, uint64_t high) {
    return low + random() % (high - low + 1);
  };
  if (tail == Tail::kLost && !file.listed) {
    std::filesystem::remove(path);
    return;
  }
  const uint64_t length = tail == Tail::kLost ? file.synced : between(file.synced, file.length);
  std::filesystem::resize_file(path, length);
  if (tail == Tail::kGarbled && path.ends_with(".log")) {
    const uint64_t start = between(file.synced, length);
    std::fstream(path).seekp(static_cast<std::streamoff>(start))
        << std::string(between(start, length) - start, '\0');
  }
}

}  // namespace

class ForgetfulDisk::FileSystem final : public rocksdb::FileSystemWrapper {
 public:
  FileSystem() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}

  const char* Name() const override { return "bulkhead.ForgetfulDisk"; }

  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* result,
                           IODebugContext* debug) override {
    return state.Change([&] {
      IOStatus status = target()->NewWritableFile(path, options, result, debug);
      if (!status.ok()) return status;
      state.files[path] = {};
      *result = std::make_unique<WritableFile>(std::move(*result), path, state);
      return status;
    });
  }

  IOStatus NewDirectory(const std::string&, const IOOptions&,
                        std::unique_ptr<rocksdb::FSDirectory>* result, IODebugContext*) override {
    *result = std::make_unique<Folder>(state);
    return IOStatus::OK();
  }

  IOStatus DeleteFile(const std::string& path, const IOOptions& options,
                      IODebugContext* debug) override {
    return state.Change([&] {
      state.files.erase(path);
      return target()->DeleteFile(path, options, debug);
    });
  }

  // It lasts at once, as do the creations before it: a journal keeps them in order.
  IOStatus RenameFile(const std::string& from, const std::string& to, const IOOptions& options,
                      IODebugContext* debug) override {
    return state.Change([&] {
      state.files.erase(to);
      if (auto file = state.files.extract(from)) state.files[to] = file.mapped();
      state.ListAll();
      return target()->RenameFile(from, to, options, debug);
    });
  }

  State state;
};

ForgetfulDisk::ForgetfulDisk()
    : files_(std::make_shared<FileSystem>()), env_(rocksdb::NewCompositeEnv(files_)) {}

ForgetfulDisk::~ForgetfulDisk() = default;

void ForgetfulDisk::FailSyncs(bool fail, const std::string& suffix) {
  const std::lock_guard lock(files_->state.mutex);
  files_->state.failing = fail ? std::optional(suffix) : std::nullopt;
}

void ForgetfulDisk::HoldSyncs(bool hold) {
  const std::lock_guard lock(files_->state.mutex);
  files_->state.holding = hold;
  files_->state.released.notify_all();
}

uint64_t ForgetfulDisk::log_syncs() const {
  const std::lock_guard lock(files_->state.mutex);
  return files_->state.log_syncs;
}

void ForgetfulDisk::CutPower() {
  const std::lock_guard lock(files_->state.mutex);
  files_->state.powered = false;
}

void ForgetfulDisk::LoseUnsynced(Tail tail, uint64_t seed) {
  State& state = files_->state;
  const std::lock_guard lock(state.mutex);
  std::mt19937_64 random(seed);
  for (const auto& [path, file] : std::exchange(state.files, {})) Forget(path, file, tail, random);
}

void ForgetfulDisk::Reboot(Tail tail, uint64_t seed) {
  LoseUnsynced(tail, seed);
  const std::lock_guard lock(files_->state.mutex);
  files_->state.powered = true;
}

}  // namespace bulkhead::storage
