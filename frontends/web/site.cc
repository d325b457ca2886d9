#include "frontends/web/site.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/format.h"

namespace bulkhead::web {

void Counters::Add(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  ++counts_[name];
}

std::shared_ptr<void> Counters::Enter(const std::string& name, uint64_t most) {
  const std::scoped_lock lock(mutex_);
  if (counts_[name] >= most) return nullptr;
  ++counts_[name];
  return {this, [name](Counters* tally) {
            const std::scoped_lock leaving(tally->mutex_);
            if (--tally->counts_[name] == 0) tally->counts_.erase(name);
          }};
}

std::map<std::string, uint64_t> Counters::Read() const {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

Result<std::shared_ptr<void>> AdmitVisitor(Site& site, const std::string& session) {
  constexpr uint64_t kMost = 32;
  if (auto place = site.visitors.Enter(session, kMost)) return place;
  return Fail(Code::kFull, "a session's tokens may have {} requests and sockets open; close some",
              kMost);
}

void Log(std::string_view level, std::string_view message, const PackedFields& details) {
  PackedFields line;
  line.Add("at", Now()).Add("level", level).Add("message", message).Append(details);
  const std::string text = line.Json() + '\n';
  static std::mutex stderr_turn;
  const std::scoped_lock lock(stderr_turn);
  std::ignore = WriteAll(STDERR_FILENO, text);
}

}  // namespace bulkhead::web
