#include "broker/control/dials.h"

#include <sys/socket.h>

#include <array>

#include "base/format.h"
#include "base/text.h"
#include "broker/core/policy.h"

namespace bulkhead::control {
namespace {

// With every connection of `forward` answered at once, this is well within what a control
// connection may have unsent.
constexpr size_t kMostRead = 128 * kKiB;

Result<core::InstanceRef> RunningPlace(sessions::HostedSession& session, const std::string& agent) {
  BH_ASSIGN(core::InstanceRef place, session.view()->PlaceOfInstance(agent));
  if (place.living) return place;
  return Fail(Code::kStopped, "{} is not running, so it has no server; see `bulkhead ps {}`",
              place.instance, session.name());
}

}  // namespace

class Dials::Connection {
 public:
  Connection(Loop& loop, Fd socket) : socket_(std::move(socket)), watch_(loop, socket_.get()) {}

  Result<void> Write(DialWrite write, const Responder& respond) {
    if (writer_) return Error{Code::kInvalid, "wait for the last dial_write's answer"};
    writer_ = respond;
    unsent_ = std::move(write.data.data);
    ends_ = write.end;
    Send();
    return {};
  }

  Result<void> Read(const Responder& respond) {
    if (reader_) return Error{Code::kInvalid, "wait for the last dial_read's answer"};
    reader_ = respond;
    Receive();
    return {};
  }

  void FailWaiting() const {
    const Error closed{Code::kCancelled, "the connection was closed"};
    if (writer_) (*writer_)(closed);
    if (reader_) (*reader_)(closed);
  }

 private:
  static void Answer(std::optional<Responder>& waiting, const auto& answer) {
    (*std::exchange(waiting, std::nullopt))(answer);
  }

  void Send() {
    while (!unsent_.empty()) {
      const ssize_t count = send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
      if (count < 0 && errno == EAGAIN) return watch_.WhenWritable([this] { Send(); });
      if (count < 0) return Answer(writer_, Error{Code::kGone, "the server takes no more"});
      unsent_.erase(0, count);
    }
    if (ends_) shutdown(socket_.get(), SHUT_WR);
    Answer(writer_, wire::Empty{});
  }

  void Receive() {
    std::array<char, kMostRead> piece;
    const ssize_t count = recv(socket_.get(), piece.data(), piece.size(), 0);
    if (count < 0 && errno == EAGAIN) return watch_.WhenReadable([this] { Receive(); });
    Answer(reader_, DialRead::Answer{{std::string(piece.data(), std::max<ssize_t>(count, 0))}});
  }

  Fd socket_;
  Watch watch_;
  std::string unsent_;
  bool ends_ = false;
  std::optional<Responder> writer_;
  std::optional<Responder> reader_;
};

Dials::Dials(Loop& loop) : loop_(loop), open_(std::make_shared<decltype(open_)::element_type>()) {}
Dials::~Dials() = default;

Result<void> Dials::Do(const std::shared_ptr<sessions::HostedSession>& session,
                       const DialCheck& check, const Responder& respond) {
  BH_ASSIGN(const core::InstanceRef place, RunningPlace(*session, check.agent));
  const topologies::Agent* agent = session->FindAgent(core::AgentOf(place.instance));
  respond(DialCheck::Answer{agent != nullptr && agent->sandbox == topologies::SandboxKind::kLocal});
  return {};
}

Result<void> Dials::Do(const std::shared_ptr<sessions::HostedSession>& session, const Dial& dial,
                       const Responder& respond) {
  if (dial.port == 0) return Error{Code::kInvalid, "a port is from 1 to 65535"};
  BH_ASSIGN(const core::InstanceRef place, RunningPlace(*session, dial.agent));
  session->lives().Dial(place.instance, dial.port,
                        [&loop = loop_, weak = std::weak_ptr(open_), respond](Result<Fd> socket) {
                          if (!socket) return respond(socket.error());
                          const auto open = weak.lock();
                          if (!open) return;
                          const std::string name = RandomHex(8);
                          (*open)[name] = std::make_unique<Connection>(loop, std::move(*socket));
                          respond(Dial::Answer{name});
                        });
  return {};
}

Result<Dials::Connection*> Dials::Find(const std::string& name) {
  const auto found = open_->find(name);
  if (found != open_->end()) return found->second.get();
  return Error{Code::kNotFound, "the connection was closed, or ended when the broker restarted"};
}

Result<void> Dials::Do(DialWrite write, const Responder& respond) {
  BH_ASSIGN(Connection* const connection, Find(write.connection));
  return connection->Write(std::move(write), respond);
}

Result<void> Dials::Do(const DialRead& read, const Responder& respond) {
  BH_ASSIGN(Connection* const connection, Find(read.connection));
  return connection->Read(respond);
}

Result<void> Dials::Do(const DialClose& close, const Responder& respond) {
  if (const auto entry = open_->extract(close.connection)) entry.mapped()->FailWaiting();
  respond(wire::Empty{});
  return {};
}

}  // namespace bulkhead::control
