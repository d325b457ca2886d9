#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "broker/loop/loop.h"
#include "broker/sandboxes/providers/program.h"

namespace bulkhead::providers {

// One run of a provider's program, on the loop. It keeps itself alive until `done` has run, which
// happens exactly once, when the process has ended, and never inside a call.
class ProviderCall : public std::enable_shared_from_this<ProviderCall> {
 public:
  using Done = std::function<void(Result<std::string>)>;

  struct Options {
    ProviderInvocation invocation;
    std::optional<Duration>
        timeout;  // From its start, and not from its place in a ProviderCallQueue.
    std::function<void(Fd)> on_stream;
    Done done;
  };

  ProviderCall(Loop& loop, Options options) : loop_(loop), options_(std::move(options)) {}

  // `ended` runs just before `done`.
  void Start(std::function<void()> ended = nullptr);
  // Kills it, or keeps it from starting. It then fails with kCancelled, unless it had exited.
  void Cancel() { Stop({Code::kCancelled, "it was cancelled"}); }
  bool is_started() const { return started_; }
  bool is_stopped() const { return stopped_.has_value(); }

 private:
  void Begin(Result<ProviderProgram> program);
  void Listen(std::optional<Watch>& watch, int fd);
  void Stop(Error why);
  void Finish(Result<std::string> outcome);

  Loop& loop_;
  Options options_;
  std::function<void()> ended_;
  std::shared_ptr<ProviderCall> self_;
  std::optional<ProviderProgram> program_;
  std::optional<Watch> output_;
  std::optional<Watch> errors_;
  std::optional<Watch> process_;
  Timer deadline_{loop_};
  bool started_ = false;
  std::optional<Error> stopped_;
};

// Starts calls in order, a few at a time.
class ProviderCallQueue {
 public:
  explicit ProviderCallQueue(size_t width) : state_(std::make_shared<State>(State{width})) {}

  void Add(std::shared_ptr<ProviderCall> call);

 private:
  struct State {
    size_t free;
    std::deque<std::shared_ptr<ProviderCall>> waiting;
  };

  static void Advance(const std::shared_ptr<State>& state);

  std::shared_ptr<State> state_;
};

}  // namespace bulkhead::providers
