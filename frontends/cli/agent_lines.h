#pragma once

// Turns pieces of agents' output into whole lines, `agent | line`, that are safe for a terminal.

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "frontends/cli/console.h"

namespace bulkhead::cli {

class AgentLines {
 public:
  // A longer line is broken, so that one that never ends costs no memory.
  static constexpr size_t kLongestLine = 16384;

  explicit AgentLines(Style style) : style_(style) {}

  // Makes room for a name before its first line, so that the bars line up from the start.
  void Expect(std::string_view agent);

  // Returns the lines that `data` completes.
  std::string Add(const std::string& agent, const std::string& stream, std::string_view data);
  // Finish returns the lines that one agent left unfinished, and FinishAll those of every agent.
  std::string Finish(const std::string& agent);
  std::string FinishAll();

 private:
  std::string Line(const std::string& agent, std::string_view text);

  Style style_;
  size_t width_ = 0;
  std::map<std::string, size_t> colours_;
  std::map<std::pair<std::string, std::string>, std::string> unfinished_;  // By agent and stream.
};

}  // namespace bulkhead::cli
