#pragma once

#include <memory>

#include "broker/gate/connection.h"
#include "broker/sessions/store.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/codec.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::control {

// Answers one call of the control API, whenever that is, if its connection is still there.
class Responder {
 public:
  Responder(gate::Connection& connection, sessions::Store& store, uint64_t id, bool quiet)
      : connection_(connection.weak_from_this()), store_(&store), id_(id), quiet_(quiet) {}

  bool is_wanted() const { return !connection_.expired(); }

  void operator()(const Error& error) const { Send(wire::EncodeFailure(id_, error)); }

  template <wire::Record Answer>
  void operator()(const Answer& answer) const {
    if (!quiet_) Send(wire::Encode(wire::AnswerHeader{id_}, answer));
  }

  template <class Answer>
  void operator()(const Result<Answer>& result) const {
    if (!result) return (*this)(result.error());
    if constexpr (std::is_void_v<Answer>) {
      (*this)(wire::Empty{});
    } else {
      (*this)(*result);
    }
  }

  // For the answer to a change, which is given once that is on disk.
  template <class Answer>
  void AfterSync(Answer answer) const {
    store_->AfterSync([self = *this, answer = std::move(answer)](const Result<void>& synced) {
      synced ? self(answer) : self(synced.error());
    });
  }

 private:
  void Send(const std::string& frame) const {
    if (const auto connection = connection_.lock()) {
      connection->Send(frame);
      connection->Flush();
    }
  }

  std::weak_ptr<gate::Connection> connection_;
  sessions::Store* store_;
  uint64_t id_;
  bool quiet_;
};

}  // namespace bulkhead::control
