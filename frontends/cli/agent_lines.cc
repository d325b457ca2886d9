#include "frontends/cli/agent_lines.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::cli {

void AgentLines::Expect(std::string_view agent) { width_ = std::max(width_, agent.size()); }

std::string AgentLines::Add(const std::string& agent, const std::string& stream,
                            std::string_view data) {
  std::string text = std::move(unfinished_[{agent, stream}].append(data));
  std::string_view rest = text;
  std::string lines;
  while (true) {
    const size_t end = rest.substr(0, kLongestLine + 1).find('\n');
    if (end == std::string_view::npos && rest.size() <= kLongestLine) break;
    const size_t length =
        end != std::string_view::npos ? end : FirstBytes(rest, kLongestLine).size();
    lines += Line(agent, rest.substr(0, length));
    rest.remove_prefix(length == end ? length + 1 : length);
  }
  if (rest.empty()) {
    unfinished_.erase({agent, stream});
  } else {
    unfinished_[{agent, stream}] = rest;
  }
  return lines;
}

std::string AgentLines::Finish(const std::string& agent) {
  std::string lines;
  auto entry = unfinished_.lower_bound({agent, ""});
  for (; entry != unfinished_.end() && entry->first.first == agent;
       entry = unfinished_.erase(entry)) {
    lines += Line(agent, entry->second);
  }
  return lines;
}

std::string AgentLines::FinishAll() {
  std::string lines;
  for (const auto& [source, text] : std::exchange(unfinished_, {})) {
    lines += Line(source.first, text);
  }
  return lines;
}

std::string AgentLines::Line(const std::string& agent, std::string_view text) {
  if (text.ends_with('\r')) text.remove_suffix(1);
  Expect(agent);
  const size_t colour = colours_.try_emplace(agent, colours_.size()).first->second;
  // In a pipe there is no padding, so that a script can match "agent | ".
  const size_t width = style_.colour() ? width_ : 0;
  return style_.PaintNth(colour, Format("{:{}} |", agent, width)) + ' ' + Printable(text) + '\n';
}

}  // namespace bulkhead::cli
