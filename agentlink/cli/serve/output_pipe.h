#pragma once

#include <functional>
#include <string_view>

#include "base/fd.h"

namespace bulkhead::cli {

// The reading end of a command's stdout or stderr. It never waits.
class OutputPipe {
 public:
  using Sink = std::function<void(std::string_view bytes)>;

  explicit OutputPipe(Sink sink) : sink_(std::move(sink)) {}

  // Gives the end for the command.
  Result<Fd> Open();
  int fd() const { return pipe_.get(); }  // Negative after the end, which poll(2) ignores.

  // Passes on some of what is there, and says how much.
  size_t Read();
  // Once the command has ended: passes on the rest of what it wrote. If it left a process behind,
  // what that one writes later goes to `log`.
  void Finish(int log);

 private:
  Sink sink_;
  Fd pipe_;
};

}  // namespace bulkhead::cli
