#pragma once

// Reads and writes the frames of one stream link, without ever blocking the loop.

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "agentlink/supervisor/link.h"
#include "broker/loop/loop.h"

namespace bulkhead::sandbox {

// Neither callback may destroy the driver.
class LinkDriver {
 public:
  // `on_frame` fails to refuse a frame. `on_end` runs once, with why the supervisor is no longer
  // listened to, or with nothing if it hung up.
  LinkDriver(Loop& loop, Fd socket, std::function<Result<void>(supervisor::ToBroker)> on_frame,
             std::function<void(std::optional<Error>)> on_end);
  // A resumable link has no socket until Resume, and hanging up is no end: `on_end` is then
  // told of each stream that is cut.
  LinkDriver(Loop& loop, std::function<Result<void>(supervisor::ToBroker)> on_frame,
             std::function<void(std::optional<Error>)> on_end);

  // These four are for a resumable link alone.
  supervisor::Resumption& resumption() { return *link_.resumption(); }
  Result<void> Resume(Fd socket, const supervisor::StreamOpening& theirs);
  void Cut();
  void Ping();

  void Send(const supervisor::ToSupervisor& frame);
  // Bulk data takes turns, so that little is ever queued. `send` runs on a later turn of the loop,
  // once the socket has taken all before it, unless the Turn has been dropped by then.
  using Turn = std::shared_ptr<std::function<void()>>;
  [[nodiscard]] Turn WhenClear(std::function<void()> send);
  size_t piece() const { return link_.piece(); }  // How much a turn may send.
  // Takes at once all that a supervisor sent before it died.
  void Drain();

 private:
  void Listen();
  void Flush();
  void OfferTurns();
  void GiveTurns();
  bool ReadSome();
  Result<void> Dispatch();
  void End(std::optional<Error> error);

  Loop& loop_;
  supervisor::BrokerLink link_;
  std::optional<Watch> watch_;
  std::function<Result<void>(supervisor::ToBroker)> on_frame_;
  std::function<void(std::optional<Error>)> on_end_;
  std::deque<Turn::weak_type> turns_;
  bool flushing_ = false;
  bool giving_turns_ = false;
  bool ended_ = false;
};

}  // namespace bulkhead::sandbox
