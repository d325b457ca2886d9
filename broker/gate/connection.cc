#include "broker/gate/connection.h"

#include <sys/socket.h>

#include "base/units.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::gate {
namespace {

using wire::ZmtpStream;

// Quiet connections are served between the slices of a turn, and busy ones between turns.
constexpr std::chrono::microseconds kSlice{100};
constexpr int kSlicesInTurn = 20;
constexpr size_t kMostUnsent = 1 * kMiB;
constexpr std::chrono::milliseconds kSignOfLifeEvery{50};
constexpr size_t kKeptBuffer = 16 * kKiB;

}  // namespace

Connection::Connection(Loop& loop, Fd socket, size_t max_frame,
                       std::shared_ptr<OutputBudget> budget)
    : loop_(loop),
      socket_(std::move(socket)),
      watch_(std::in_place, loop, socket_.get()),
      stream_(ZmtpStream::Role::kRouter, max_frame),
      budget_(std::move(budget)),
      out_(ZmtpStream::Opening(ZmtpStream::Role::kRouter)) {}

Connection::~Connection() { budget_->used -= accounted_; }

void Connection::Serve(std::unique_ptr<FrameHandler> handler, std::function<void()> closed) {
  handler_ = std::move(handler);
  closed_ = std::move(closed);
  Flush();
  if (watch_) Read();
}

void Connection::Refuse(Error why, std::function<void()> closed) {
  refusal_ = std::move(why);
  Serve(nullptr, std::move(closed));
}

ProcessId Connection::peer() const {
  if (peer_) return *peer_;
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) return {};
  return IdentifyProcess(credentials.pid).value_or(ProcessId{});
}

void Connection::Read() {
  watch_->Read(stream_.Space(), [this](size_t count) {
    if (count == 0) return Abort();
    stream_.Received(count);
    bulky_ ? ProcessLater(Loop::Place::kLast) : Process();
  });
}

bool Connection::MayProcess() const {
  return accounted_ < kMostUnsent && (!handler_ || !handler_->IsBusy());
}

void Connection::Process() {
  std::optional<Error> failure;
  bool starved = false;
  const auto slice_ends = std::chrono::steady_clock::now() + kSlice;
  while (watch_ && MayProcess()) {
    std::string control;
    const Result<std::optional<std::string_view>> frame = stream_.Next(control);
    if (!deaf_) out_ += control;
    if (!frame) failure = frame.error();
    if (refusal_ && stream_.ready()) failure = refusal_;
    starved = !failure && !*frame;
    if (failure || starved) break;
    handler_->OnFrame(**frame);
    if (std::chrono::steady_clock::now() < slice_ends) continue;
    if (++slices_ == kSlicesInTurn) break;
    return ProcessLater(Loop::Place::kFirst);
  }
  const bool was_bulky = std::exchange(bulky_, std::exchange(slices_, 0) > 0);
  if (handler_) handler_->OnLull();
  if (!was_bulky && !bulky_) loop_.ExpectFollowUpCall();
  if (failure) return Fail(*failure);
  Flush();
  if (!watch_) return;
  if (starved && accounted_ < kMostUnsent) return Read();
  paused_ = true;
  ShowLifeWhileBusy();
  Resume();
}

// The peer's PINGs wait unread behind its calls, and libzmq hangs up unless something comes back.
void Connection::ShowLifeWhileBusy() {
  if (!watch_ || !handler_ || !handler_->IsBusy()) return;
  if (!sign_of_life_) sign_of_life_.emplace(loop_);
  if (sign_of_life_->armed()) return;
  sign_of_life_->Set(kSignOfLifeEvery, [this] {
    if (watch_ && !deaf_ && out_.empty()) stream_.AppendSignOfLife(out_);
    Flush();
    ShowLifeWhileBusy();
  });
}

void Connection::Resume() {
  if (!paused_ || !watch_ || !MayProcess()) return;
  paused_ = false;
  ProcessLater(Loop::Place::kLast);
}

void Connection::ProcessLater(Loop::Place place) {
  const auto process = [self = shared_from_this()] {
    if (self->watch_) self->Process();
  };
  loop_.PostBehind(process, place);
}

void Connection::Fail(const Error& why) {
  if (stream_.ready() && !deaf_)
    ZmtpStream::AppendFrame(out_, wire::EncodeFailure(std::nullopt, why));
  Flush();
  Abort();
}

void Connection::Send(std::string_view frame, bool held) {
  if (!watch_) return;
  if (held || !queued_.empty()) queued_.push_back({.held = held});
  if (frame.empty() || deaf_) return;
  ZmtpStream::AppendFrame(queued_.empty() ? out_ : queued_.back().bytes, frame);
  if (!queued_.empty()) queued_bytes_ += queued_.back().bytes.size();
  Account();
  if (budget_->used > budget_->limit) Abort();
}

void Connection::Release(size_t count) {
  while (!queued_.empty() && (!queued_.front().held || count-- > 0)) {
    if (!deaf_) out_ += queued_.front().bytes;
    queued_bytes_ -= queued_.front().bytes.size();
    queued_.pop_front();
  }
}

void Connection::Account() {
  const size_t unsent = out_.size() - out_begin_ + queued_bytes_ + queued_.size() * sizeof(Queued);
  budget_->used += unsent - std::exchange(accounted_, unsent);
}

void Connection::Flush() {
  while (watch_ && !awaiting_room_ && out_begin_ < out_.size()) {
    const ssize_t count =
        send(socket_.get(), out_.data() + out_begin_, out_.size() - out_begin_, MSG_NOSIGNAL);
    if (count >= 0) {
      out_begin_ += count;
    } else if (errno == EAGAIN) {
      awaiting_room_ = true;
      watch_->WhenWritable([this] {
        awaiting_room_ = false;
        Flush();
      });
    } else if (errno != EINTR) {
      deaf_ = true;
      out_begin_ = out_.size();
    }
  }
  if (out_begin_ >= out_.size() - out_begin_) out_.erase(0, std::exchange(out_begin_, 0));
  if (out_.empty() && out_.capacity() > kKeptBuffer) out_.shrink_to_fit();
  Account();
  Resume();
}

void Connection::Finish() {
  if (!watch_) return;
  shutdown(socket_.get(), SHUT_RDWR);
  deaf_ = true;
  out_begin_ = out_.size();
  Flush();
}

void Connection::Abort() {
  if (!watch_) return;
  watch_.reset();
  socket_.Reset();
  out_.clear();
  queued_.clear();
  out_begin_ = queued_bytes_ = 0;
  Account();
  loop_.Post([self = shared_from_this()] {
    if (self->handler_) self->handler_->OnClosed();
    self->handler_.reset();
    self->closed_();
  });
}

}  // namespace bulkhead::gate
