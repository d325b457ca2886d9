#pragma once

// Overwrites secrets in a stream with as many asterisks, so that lengths stay true.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace bulkhead::egress {

class Mask {
 public:
  Mask() = default;
  // Leaves out secrets so short that they would match ordinary text.
  explicit Mask(std::vector<std::string> secrets);

  // Unless `piece` is the `last`, holds back an ending that may be the start of a secret.
  std::string Apply(std::string piece, bool last);
  bool has_masked() const { return has_masked_; }

 private:
  std::vector<std::string> secrets_;
  std::string held_;
  bool has_masked_ = false;
};

// `secrets`, and each as JSON and URLs spell it where that differs.
std::vector<std::string> WithEscapedForms(std::vector<std::string> secrets);

// Masks secrets in the messages of a WebSocket server's stream, even across fragments. Frames keep
// their sizes, and the end of a message is never held back.
class WebSocketMask {
 public:
  explicit WebSocketMask(const std::vector<std::string>& secrets)
      : messages_(secrets), control_frames_(secrets) {}

  // Takes the next bytes of the stream, and gives those that may be passed on.
  std::string Apply(std::string_view bytes);

 private:
  // Payload in `unsent_` that a mask has not given back yet.
  struct Span {
    size_t offset = 0;
    size_t size = 0;
  };
  struct MaskedFrames {
    explicit MaskedFrames(const std::vector<std::string>& secrets) : mask(secrets) {}

    Mask mask;
    std::deque<Span> held;
  };

  // Returns whether the frame's header is now whole.
  bool AddToHeader(char byte);
  void AddPayload(MaskedFrames& frames, std::string_view payload, bool last);

  MaskedFrames messages_;
  MaskedFrames control_frames_;  // These may come between the fragments of a message.
  std::string unsent_;
  std::string header_;
  bool in_payload_ = false;
  uint64_t payload_left_ = 0;
};

}  // namespace bulkhead::egress
