#include "broker/sandbox/link_driver.h"

#include "base/format.h"

namespace bulkhead::sandbox {
namespace {

using Received = supervisor::BrokerLink::Received;

// Flow control keeps an honest supervisor far below this.
constexpr size_t kMostUnsent = 32 * kMiB;
// More reads than a socket's buffer can need.
constexpr int kMostDrainingReads = 256;

}  // namespace

LinkDriver::LinkDriver(Loop& loop, Fd socket,
                       std::function<Result<void>(supervisor::ToBroker)> on_frame,
                       std::function<void(std::optional<Error>)> on_end)
    : link_(std::move(socket)),
      watch_(loop, link_.fd()),
      on_frame_(std::move(on_frame)),
      on_end_(std::move(on_end)) {
  Listen();
}

// One read a turn, so that a flood from one sandbox cannot hold the loop.
void LinkDriver::Listen() {
  watch_.WhenReadable([this] {
    ReadSome();
    if (!ended_) Listen();
  });
}

void LinkDriver::Drain() {
  for (int reads = 0; reads < kMostDrainingReads && ReadSome(); ++reads) continue;
}

bool LinkDriver::ReadSome() {
  if (ended_) return false;
  const Received received = link_.Receive();
  if (received == Received::kClosed) End(std::nullopt);
  if (received != Received::kSome) return false;
  if (const Result<void> result = Dispatch(); !result) End(result.error());
  return !ended_;
}

Result<void> LinkDriver::Dispatch() {
  while (true) {
    BH_ASSIGN(std::optional<supervisor::ToBroker> frame, link_.Next());
    if (!frame) return {};
    if (link_.unsent() > kMostUnsent) return Fail(Code::kInvalid, "frames while it read none");
    BH_TRY(on_frame_(std::move(*frame)));
  }
}

void LinkDriver::Send(const supervisor::ToSupervisor& frame) {
  if (ended_) return;
  link_.Send(frame);
  if (!flushing_) Flush();
}

void LinkDriver::Flush() {
  link_.Flush();
  flushing_ = link_.unsent() > 0;
  if (flushing_) watch_.WhenWritable([this] { Flush(); });
}

LinkDriver::Turn LinkDriver::WhenClear(std::function<void()> send) {
  auto turn = std::make_shared<std::function<void()>>(std::move(send));
  turns_.push_back(turn);
  if (!std::exchange(giving_turns_, true)) watch_.WhenWritable([this] { GiveTurns(); });
  return turn;
}

void LinkDriver::GiveTurns() {
  while (!turns_.empty() && !flushing_) {
    const Turn turn = turns_.front().lock();
    turns_.pop_front();
    if (turn) (*turn)();
  }
  giving_turns_ = !turns_.empty();
  if (giving_turns_) watch_.WhenWritable([this] { GiveTurns(); });
}

void LinkDriver::End(std::optional<Error> error) {
  ended_ = true;
  on_end_(std::move(error));
}

}  // namespace bulkhead::sandbox
