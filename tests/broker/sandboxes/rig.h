#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "broker/sandboxes/sandboxes.h"

namespace bulkhead::sandbox {

// A folder that only its owner can enter, deeper than a socket address can reach.
class Scratch {
 public:
  Scratch();
  ~Scratch();

  // Open to every user.
  const std::filesystem::path& top() const { return top_; }
  std::filesystem::path home() const { return top_ / "closed" / std::string(120, 'h'); }

 private:
  std::filesystem::path top_;
};

void WriteText(const std::filesystem::path& path, std::string_view text, mode_t mode = 0644);

// A life, and what has been heard of it.
struct Watched {
  LifeSpec spec;
  std::unique_ptr<Box> life;
  bool started = false;
  std::optional<Ending> ending;
  std::vector<std::pair<uint16_t, Fd>> connections;
};

// Plays the broker, with real sandboxes.
class Rig : public testing::Test {
 protected:
  Rig();
  ~Rig() override;

  // Runs the loop until `done`. Throws if that takes far too long.
  void Until(const std::function<bool()>& done);
  template <class T>
  T Await(const Promise<T>& promise) {
    Until([&] { return promise.is_set(); });
    return promise.Take();
  }
  // Waits without the loop, as while no broker runs.
  static void WithoutBrokerUntil(const std::function<bool()>& done);

  // The next life of coder.1, which runs `script` with sh; an empty one makes an idle sandbox.
  LifeSpec Spec(const std::string& script);
  Watched& Start(const LifeSpec& spec);
  Watched& Started(const LifeSpec& spec);
  // Drops the life and the log, as the death of a broker would.
  void Crash(Watched& watched);
  Watched& Adopt(LifeSpec spec);
  Ending EndOf(Watched& watched);
  void Reap(const std::filesystem::path& life_folder);

  std::string Printed(const Watched& watched, StdStream stream = StdStream::kStdout);
  // Runs a life to its end, expects success, and returns its stdout.
  std::string OutputOf(const LifeSpec& spec);
  ExecOutput ReadToEnd(SandboxCommand& exec);

  // How many processes of the host have a command line that starts with `marker`.
  static int CountProcesses(const std::string& marker);
  // A `sleep` command that no other process runs.
  static std::string UniqueSleep();

  std::filesystem::path Workspace() const;

  Scratch scratch_;
  SandboxesOptions options_;  // May be changed until the first life.
  topologies::SandboxKind kind_ = topologies::SandboxKind::kBubblewrap;

 private:
  Backend& sandboxes();
  Watched& Watch(const LifeSpec& spec, bool adopt);
  void OpenLog();

  Loop loop_;
  std::optional<Sandboxes> sandboxes_;
  std::shared_ptr<OutputLog> log_;
  std::vector<std::unique_ptr<Watched>> lives_;
  uint64_t last_life_ = 0;
  TaskGroup tasks_;
};

}  // namespace bulkhead::sandbox
