#pragma once

// The user's terminal, as `shell` and `exec --tty` hand it to a command in a sandbox.

#include <memory>

#include "base/fd.h"
#include "base/result.h"
#include "protocol/link/command_io.h"

namespace bulkhead::cli {

// The size and type of the user's terminal, or the usual ones if there is none.
supervisor::Terminal DescribeTerminal();

// The terminal on stdin, in raw mode: every key goes to a command in a sandbox. Its modes come back
// when this is destroyed, and before any signal that can be caught ends the process. One at a time.
class RawTerminal {
 public:
  static Result<std::unique_ptr<RawTerminal>> Enter();
  RawTerminal() = default;
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal();

  // Readable when the window has changed size, until TakeResize.
  int resized() const { return resized_.get(); }
  bool TakeResize() const;

  // Call if the command ended by itself, and so has undone what it asked of the terminal. Otherwise
  // the destructor leaves the alternate screen, shows the cursor and so on.
  void LeaveTidy() { tidy_ = true; }

 private:
  Fd resized_;
  bool tidy_ = false;
};

}  // namespace bulkhead::cli
