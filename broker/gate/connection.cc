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
constexpr std::chrono::milliseconds kKeepAliveEvery{50};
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

Connection::~Connection() { budget_->used -= unsent_; }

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
    is_heavy_ ? ProcessLater(Loop::Place::kLast) : Process();
  });
}

bool Connection::MayProcess() const {
  return unsent_ < kMostUnsent && (!handler_ || !handler_->IsBusy());
}

void Connection::Process() {
  std::optional<Error> failure;
  bool needs_input = false;
  const auto slice_ends = std::chrono::steady_clock::now() + kSlice;
  while (watch_ && MayProcess()) {
    std::string control;
    const Result<std::optional<std::string_view>> frame = stream_.Next(control);
    if (!peer_stopped_reading_) out_ += control;
    if (!frame) failure = frame.error();
    if (refusal_ && stream_.ready()) failure = refusal_;
    needs_input = !failure && !*frame;
    if (failure || needs_input) break;
    handler_->OnFrame(**frame);
    if (std::chrono::steady_clock::now() < slice_ends) continue;
    if (++slices_ == kSlicesInTurn) break;
    return ProcessLater(Loop::Place::kFirst);
  }
  const bool was_heavy = is_heavy_;
  is_heavy_ = slices_ > 0;
  slices_ = 0;
  if (handler_) handler_->OnLull();
  if (!was_heavy && !is_heavy_) loop_.ExpectFollowUpCall();
  if (failure) return Fail(*failure);
  Flush();
  if (!watch_) return;
  if (needs_input && unsent_ < kMostUnsent) return Read();
  paused_ = true;
  KeepAliveWhileBusy();
  Resume();
}

// The peer's PINGs wait unread behind its calls, and libzmq hangs up unless something comes back.
void Connection::KeepAliveWhileBusy() {
  if (!watch_ || !handler_ || !handler_->IsBusy()) return;
  if (!keep_alive_) keep_alive_.emplace(loop_);
  if (keep_alive_->armed()) return;
  keep_alive_->Set(kKeepAliveEvery, [this] {
    if (watch_ && !peer_stopped_reading_ && out_.empty()) stream_.AppendSignOfLife(out_);
    Flush();
    KeepAliveWhileBusy();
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
  if (stream_.ready() && !peer_stopped_reading_)
    ZmtpStream::AppendFrame(out_, wire::EncodeFailure(std::nullopt, why));
  Flush();
  Abort();
}

void Connection::Send(std::string_view frame, bool held) {
  if (!watch_) return;
  if (held || !queued_.empty()) queued_.push_back({.held = held});
  if (frame.empty() || peer_stopped_reading_) return;
  ZmtpStream::AppendFrame(queued_.empty() ? out_ : queued_.back().bytes, frame);
  if (!queued_.empty()) queued_bytes_ += queued_.back().bytes.size();
  UpdateBudget();
  if (budget_->used > budget_->limit) Abort();
}

void Connection::Release(size_t count) {
  while (!queued_.empty() && (!queued_.front().held || count-- > 0)) {
    if (!peer_stopped_reading_) out_ += queued_.front().bytes;
    queued_bytes_ -= queued_.front().bytes.size();
    queued_.pop_front();
  }
}

void Connection::UpdateBudget() {
  const size_t unsent = out_.size() - out_begin_ + queued_bytes_ + queued_.size() * sizeof(Queued);
  budget_->used += unsent - std::exchange(unsent_, unsent);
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
      peer_stopped_reading_ = true;
      out_begin_ = out_.size();
    }
  }
  if (out_begin_ >= out_.size() - out_begin_) out_.erase(0, std::exchange(out_begin_, 0));
  if (out_.empty() && out_.capacity() > kKeptBuffer) out_.shrink_to_fit();
  UpdateBudget();
  Resume();
}

void Connection::Finish() {
  if (!watch_) return;
  shutdown(socket_.get(), SHUT_RDWR);
  peer_stopped_reading_ = true;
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
  UpdateBudget();
  loop_.Post([self = shared_from_this()] {
    if (self->handler_) self->handler_->OnClosed();
    self->handler_.reset();
    if (self->closed_) self->closed_();
  });
}

void Connection::Abandon() {
  closed_ = nullptr;
  Abort();
}

}  // namespace bulkhead::gate
