#include "agentlink/supervisor/link.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/format.h"
#include "protocol/wire/codec.h"

namespace bulkhead::supervisor {
namespace {

// A command line and its environment go one way, and only pieces of data come back.
template <class Frame>
constexpr size_t kLargest = std::is_same_v<Frame, ToBroker> ? 2 * kPiece : 16 * kMiB;

template <class Frame, size_t kKind = 0>
Result<std::optional<Frame>> DecodeFrame(size_t kind, std::string_view packed) {
  if constexpr (kKind == std::variant_size_v<Frame>) {
    return Fail(Code::kUnsupported, "a frame of unknown kind {}", kind);
  } else {
    if (kind != kKind) return DecodeFrame<Frame, kKind + 1>(kind, packed);
    using Kind = std::variant_alternative_t<kKind, Frame>;
    BH_ASSIGN(Kind frame, wire::Decode<Kind>(packed));
    return std::optional<Frame>(std::move(frame));
  }
}

}  // namespace

template <class In, class Out>
void LinkEnd<In, Out>::Send(const Out& frame) {
  const size_t start = outgoing_.size();
  outgoing_.append(sizeof(uint32_t), '\0');
  outgoing_.push_back(static_cast<char>(frame.index()));
  std::visit([&](const auto& fields) { wire::Encoder(outgoing_).Merged(fields); }, frame);
  const uint32_t length = htonl(outgoing_.size() - start - sizeof length);
  std::memcpy(&outgoing_[start], &length, sizeof length);
  if (!resumption_) return;
  resumption_->Write(std::string_view(outgoing_).substr(start));
  outgoing_.resize(start);
}

template <class In, class Out>
Result<void> LinkEnd<In, Out>::Resume(Fd socket, const StreamOpening& theirs) {
  Cut();
  BH_TRY(resumption_->Resume(theirs.received));
  socket_ = std::move(socket);
  return {};
}

template <class In, class Out>
void LinkEnd<In, Out>::Cut() {
  socket_.Reset();
  outgoing_.clear();
}

template <class In, class Out>
bool LinkEnd<In, Out>::wants_to_write() const {
  return !outgoing_.empty() || (resumption_ && socket_ && resumption_->has_output());
}

template <class In, class Out>
size_t LinkEnd<In, Out>::piece() const {
  return resumption_ ? std::min(resumption_->window() / 4, kPiece) : kPiece;
}

template <class In, class Out>
void LinkEnd<In, Out>::Flush() {
  if (!wants_to_write()) return;
  if (outgoing_.empty()) resumption_->Emit(outgoing_, Clock::now());
  const ssize_t sent = send(fd(), outgoing_.data(), outgoing_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) {
    outgoing_.erase(0, sent);
  } else if (errno != EAGAIN && errno != EINTR) {
    outgoing_.clear();
    if (resumption_) shutdown(fd(), SHUT_RDWR);  // Nothing may follow a gap.
  }
}

template <class In, class Out>
typename LinkEnd<In, Out>::Received LinkEnd<In, Out>::Receive() {
  if (!socket_) return Received::kNothing;
  std::array<char, kPiece> piece;
  const ssize_t count = recv(fd(), piece.data(), piece.size(), MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return Received::kNothing;
  if (count <= 0) return Received::kClosed;
  const std::string_view bytes(piece.data(), count);
  if (!resumption_) {
    incoming_ += bytes;
  } else if (const Result<void> absorbed = resumption_->Absorb(bytes, incoming_, Clock::now());
             !absorbed) {
    broken_ = absorbed.error();
  }
  return Received::kSome;
}

template <class In, class Out>
Result<std::optional<In>> LinkEnd<In, Out>::Next() {
  if (broken_) return *broken_;
  const std::string_view rest = std::string_view(incoming_).substr(parsed_);
  if (uint32_t length = 0; rest.size() >= sizeof length) {
    std::memcpy(&length, rest.data(), sizeof length);
    length = ntohl(length);
    if (length == 0 || length > kLargest<In>) {
      return Fail(Code::kInvalid, "a frame of {} bytes", length);
    }
    if (const std::string_view frame = rest.substr(sizeof length, length); frame.size() == length) {
      parsed_ += sizeof length + length;
      return DecodeFrame<In>(static_cast<uint8_t>(frame[0]), frame.substr(1));
    }
  }
  incoming_.erase(0, std::exchange(parsed_, 0));
  if (incoming_.empty()) incoming_.shrink_to_fit();  // Most links are idle most of the time.
  return std::optional<In>();
}

template class LinkEnd<ToSupervisor, ToBroker>;
template class LinkEnd<ToBroker, ToSupervisor>;

}  // namespace bulkhead::supervisor
