#include <algorithm>
#include <charconv>

#include "base/format.h"
#include "broker/control/handlers.h"
#include "broker/core/policy.h"

namespace bulkhead::control {
namespace {

using sessions::HostedSession;

constexpr size_t kPageBytes = 512 * kKiB;

// Where a reader is in the log of each instance. Written "coder.0=120,coder.1=64,".
using Cursors = std::map<std::string, uint64_t>;

Result<Cursors> ParseCursors(std::string_view text) {
  Cursors cursors;
  while (!text.empty()) {
    const size_t equals = std::min(text.find('='), text.size() - 1);
    const char* const end = text.data() + text.size();
    const auto [rest, error] = std::from_chars(text.data() + equals + 1, end,
                                               cursors[std::string(text.substr(0, equals))]);
    if (error != std::errc() || rest == end) {
      return Error{Code::kInvalid, "cursor must be one that an answer gave, or \"end\""};
    }
    text = {rest + 1, end};
  }
  return cursors;
}

struct LogReader {
  bool Wants(const std::string& instance) const {
    const auto names = [&](const std::string& name) {
      return instance == name || core::AgentOf(instance) == name;
    };
    return (!agent || names(*agent)) &&
           (!among || std::any_of(among->begin(), among->end(), names));
  }
  // Merges the logs by time, as far as every one of them has been read.
  Logs::Answer ReadPage(HostedSession& session, bool& more);

  std::optional<std::string> agent;
  std::optional<uint64_t> life;
  Cursors cursors;
  std::optional<std::vector<std::string>> among;
};

Logs::Answer LogReader::ReadPage(HostedSession& session, bool& more) {
  std::vector<std::pair<std::string, sandbox::OutputLog*>> unread;
  for (const auto& [instance, log] : session.lives().logs()) {
    if (Wants(instance) && log->End() > cursors[instance]) unread.emplace_back(instance, log.get());
  }
  std::map<std::string, sandbox::OutputPage> pages;
  Instant horizon = Instant::max();
  more = false;
  for (const auto& [instance, log] : unread) {
    const sandbox::OutputPage& page = pages[instance] =
        log->Read(cursors[instance], std::max(kKiB, kPageBytes / unread.size()), life);
    if (page.cursor >= log->End() || page.records.empty()) continue;
    more = true;
    horizon = std::min(horizon, page.records.back().at);
  }
  Logs::Answer answer;
  for (auto& [instance, page] : pages) {
    if (page.records.empty() || page.records.back().at <= horizon) cursors[instance] = page.cursor;
    for (sandbox::OutputRecord& record : page.records) {
      if (record.at > horizon) break;
      cursors[instance] = std::max(cursors[instance], record.cursor);
      answer.output.push_back(
          {instance, std::string(NameOf(record.stream)), record.at, {std::move(record.data)}});
    }
  }
  std::stable_sort(answer.output.begin(), answer.output.end(),
                   [](const Output& a, const Output& b) { return a.at < b.at; });
  for (const auto& [instance, cursor] : cursors) {
    if (cursor > 0) answer.cursor += Format("{}={},", instance, cursor);
  }
  return answer;
}

}  // namespace

Answering<Logs> Handle(OperatorCall& call, const Logs& logs) {
  HostedSession& session = *call.session;
  LogReader reader{logs.agent};
  if (logs.message) {
    BH_CO_ASSIGN(const core::InstanceRef place, session.view()->PlaceOfMessage(*logs.message));
    reader = {place.instance, static_cast<uint64_t>(place.life)};
  } else if (logs.agent && !session.lives().logs().contains(*logs.agent)) {
    BH_CO_TRY(session.view()->PlaceOfInstance(*logs.agent));
  }
  reader.among = logs.among;
  if (logs.cursor == "end") {
    for (const auto& [instance, log] : session.lives().logs()) {
      if (!logs.among || reader.Wants(instance)) reader.cursors[instance] = log->End();
    }
  } else {
    BH_CO_ASSIGN(reader.cursors, ParseCursors(logs.cursor.value_or("")));
  }
  while (true) {
    bool more = false;
    Logs::Answer answer = reader.ReadPage(session, more);
    answer.stopped = !more && !session.is_running();
    if (!logs.follow.value_or(false) || !answer.output.empty() || answer.stopped) co_return answer;
    co_await session.AwaitOutput();
  }
}

Answering<Events> Handle(OperatorCall& call, const Events& events) {
  HostedSession& session = *call.session;
  std::optional<uint64_t> cursor = events.cursor;
  if (!cursor && !events.from_end.value_or(false)) cursor = 0;
  bool trimmed = false;
  while (true) {
    while (session.view() == nullptr && session.awaits_store()) co_await session.AwaitEvents();
    BH_CO_TRY(session.CheckLoaded());
    BH_CO_ASSIGN(core::EventPage page,
                 session.view()->ReadEvents(cursor, events.lives.value_or(false)));
    cursor = page.cursor;
    trimmed |= page.trimmed;
    const bool stopped = !page.more && !session.is_running();
    if (!page.events.empty() || stopped || (!page.more && !events.follow.value_or(false))) {
      co_return Events::Answer{std::move(page.events), page.cursor, trimmed, stopped};
    }
    if (page.more) {
      co_await call.broker.loop().Yield();
    } else {
      co_await session.AwaitEvents();
    }
  }
}

}  // namespace bulkhead::control
