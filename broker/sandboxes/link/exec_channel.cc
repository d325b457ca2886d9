#include "broker/sandboxes/link/exec_channel.h"

#include <algorithm>

#include "base/format.h"

namespace bulkhead::sandbox {

using supervisor::kWindow;

ExecChannel::~ExecChannel() {
  if (send_) send_(supervisor::Close{id_});
}

void ExecChannel::Write(std::string data, bool end, std::function<void()> taken) {
  input_ += data;
  input_ends_ |= end;
  taken_ = std::move(taken);
  SendInput();
}

void ExecChannel::SendInput() {
  while (send_ && !input_.empty() && credit_ > 0) {
    const size_t size = std::min({input_.size(), credit_, supervisor::kPiece});
    send_(supervisor::Data{id_, supervisor::StdStream::kStdin, {input_.substr(0, size)}});
    input_.erase(0, size);
    credit_ -= size;
  }
  if (!send_) input_.clear();
  if (!input_.empty()) return;
  if (send_ && std::exchange(input_ends_, false))
    send_(supervisor::Data{.channel = id_, .end = true});
  if (taken_) write_turn_.Set({}, std::exchange(taken_, nullptr));
}

void ExecChannel::Read(std::function<void(ExecOutput)> done) {
  reader_ = std::move(done);
  OfferOutput();
}

void ExecChannel::Resize(supervisor::WindowSize size) {
  if (send_) send_(supervisor::Resize{id_, size});
}

void ExecChannel::OfferOutput() {
  if (!reader_ || read_turn_.armed()) return;
  if (output_.out.empty() && output_.err.empty() && !output_.exit_code) return;
  read_turn_.Set({}, [this] {
    ExecOutput output =
        std::exchange(output_, {.exit_code = output_.exit_code, .timed_out = output_.timed_out});
    const auto size = static_cast<uint32_t>(output.out.size() + output.err.size());
    if (send_) send_(supervisor::Credit{id_, size});
    std::exchange(reader_, nullptr)(std::move(output));
  });
}

Result<void> ExecChannel::Take(const supervisor::Data& data) {
  if (output_.out.size() + output_.err.size() + data.data.data.size() > kWindow) {
    return Fail(Code::kInvalid, "more data than it had credit for");
  }
  (data.stream == supervisor::StdStream::kStderr ? output_.err : output_.out) += data.data.data;
  OfferOutput();
  return {};
}

Result<void> ExecChannel::Take(const supervisor::Credit& credit) {
  if (credit_ + credit.bytes > kWindow) return Fail(Code::kInvalid, "credit for data it never had");
  credit_ += credit.bytes;
  SendInput();
  return {};
}

void ExecChannel::Finish(int32_t exit_code, bool timed_out, std::string_view last_words) {
  send_ = nullptr;
  output_.err += last_words;
  output_.exit_code = exit_code;
  output_.timed_out = timed_out;
  SendInput();
  OfferOutput();
}

}  // namespace bulkhead::sandbox
