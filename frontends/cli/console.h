#pragma once

#include <string>
#include <string_view>

#include "frontends/cli/style.h"

namespace bulkhead::cli {

// Stderr, with a line of progress at the bottom when it is a terminal. A failed write is ignored,
// since a session must be seen to its end even when nobody is watching.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { Progress(""); }

  const Style& style() const { return style_; }
  bool shows_progress() const { return terminal_; }

  // Whole lines that are already safe for a terminal.
  void Write(std::string_view lines);
  // Any text. Lines after the first are indented, so that an agent's cannot pass for our own.
  void Say(std::string_view text, Tone tone = Tone::kPlain);
  // Replaces the line of progress with ASCII text, or with nothing.
  void Progress(std::string text);

 private:
  void Redraw(std::string_view lines, std::string progress);

  Style style_;
  bool terminal_;
  std::string progress_;
};

}  // namespace bulkhead::cli
