#include "broker/sandboxes/link/link_driver.h"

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
    : loop_(loop),
      link_(std::move(socket)),
      watch_(std::in_place, loop, link_.fd()),
      on_frame_(std::move(on_frame)),
      on_end_(std::move(on_end)) {
  Listen();
}

LinkDriver::LinkDriver(Loop& loop, std::function<Result<void>(supervisor::ToBroker)> on_frame,
                       std::function<void(std::optional<Error>)> on_end)
    : loop_(loop), on_frame_(std::move(on_frame)), on_end_(std::move(on_end)) {}

Result<void> LinkDriver::Resume(Fd socket, const supervisor::StreamOpening& theirs) {
  Cut();
  BH_TRY(link_.Resume(std::move(socket), theirs));
  watch_.emplace(loop_, link_.fd());
  Listen();
  Flush();
  OfferTurns();
  return {};
}

void LinkDriver::Cut() {
  watch_.reset();
  link_.Cut();
  flushing_ = giving_turns_ = false;
}

void LinkDriver::Ping() {
  resumption().Ping();
  Flush();
}

// One read a turn, so that a flood from one sandbox cannot hold the loop.
void LinkDriver::Listen() {
  watch_->WhenReadable([this] {
    ReadSome();
    if (ended_ || !watch_) return;
    Listen();
    Flush();       // What came is to be acknowledged,
    OfferTurns();  // and may itself have made room.
  });
}

void LinkDriver::Drain() {
  for (int reads = 0; reads < kMostDrainingReads && ReadSome(); ++reads) continue;
}

bool LinkDriver::ReadSome() {
  if (ended_) return false;
  const Received received = link_.Receive();
  if (received == Received::kClosed) {
    link_.resumption() != nullptr ? on_end_(std::nullopt) : End(std::nullopt);
  }
  if (received != Received::kSome) return false;
  if (const Result<void> result = Dispatch(); !result) End(result.error());
  return !ended_;
}

Result<void> LinkDriver::Dispatch() {
  while (true) {
    BH_ASSIGN(std::optional<supervisor::ToBroker> frame, link_.Next());
    if (!frame) return {};
    if (link_.kept() > kMostUnsent) return Fail(Code::kInvalid, "frames while it read none");
    BH_TRY(on_frame_(std::move(*frame)));
  }
}

void LinkDriver::Send(const supervisor::ToSupervisor& frame) {
  if (ended_) return;
  link_.Send(frame);
  Flush();
}

void LinkDriver::Flush() {
  if (flushing_) return;
  link_.Flush();
  flushing_ = link_.wants_to_write();
  if (!flushing_) return;
  watch_->WhenWritable([this] {
    flushing_ = false;
    Flush();
  });
}

LinkDriver::Turn LinkDriver::WhenClear(std::function<void()> send) {
  auto turn = std::make_shared<std::function<void()>>(std::move(send));
  turns_.push_back(turn);
  OfferTurns();
  return turn;
}

void LinkDriver::OfferTurns() {
  if (turns_.empty() || link_.awaits_peer() || std::exchange(giving_turns_, true)) return;
  watch_->WhenWritable([this] { GiveTurns(); });
}

void LinkDriver::GiveTurns() {
  while (!turns_.empty() && link_.has_room()) {
    const Turn turn = turns_.front().lock();
    turns_.pop_front();
    if (turn) (*turn)();
  }
  giving_turns_ = false;
  OfferTurns();
}

void LinkDriver::End(std::optional<Error> error) {
  ended_ = true;
  on_end_(std::move(error));
}

}  // namespace bulkhead::sandbox
