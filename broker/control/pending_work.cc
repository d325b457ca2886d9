#include "broker/control/pending_work.h"

#include "base/text.h"

namespace bulkhead::control {
namespace {

// Nobody need listen, so the oldest lines are dropped.
constexpr size_t kMostLines = 2000;

}  // namespace

void PendingWork::Say(std::string line) {
  if (lines_.size() == kMostLines) lines_.pop_front();
  lines_.push_back(IsUtf8(line) ? std::move(line) : Printable(line));
  if (const auto listener = std::exchange(listener_, std::nullopt)) (void)AwaitProgress(*listener);
}

Result<void> PendingWork::AwaitProgress(const Responder& respond) {
  if (listener_) return Error{Code::kInvalid, "wait for the last progress call's answer"};
  if (lines_.empty()) {
    listener_ = respond;
  } else {
    respond(Progress::Answer{{lines_.begin(), lines_.end()}});
    lines_.clear();
  }
  return {};
}

uint64_t PendingWork::Begin(std::function<void()> cancel) {
  cancels_[++begun_] = std::move(cancel);
  return begun_;
}

void PendingWork::CancelAll() {
  for (const auto& [errand, cancel] : std::exchange(cancels_, {})) cancel();
}

}  // namespace bulkhead::control
