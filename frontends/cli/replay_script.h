#pragma once

// What one instance received and did, as its session's journal records it. `bulkhead replay` plays
// it back.

#include <optional>
#include <variant>
#include <vector>

#include "agentlink/channel/channel.h"
#include "protocol/control/replay_input.h"

namespace bulkhead::cli {

// Something that the instance did.
struct RecordedAction {
  enum class Kind { kSend, kAsk, kReply, kWrite, kDelete, kExit, kGiveBack };

  // Returns the instance's action, if the event records one.
  static Result<std::optional<RecordedAction>> Of(const wire::Body& event,
                                                  const std::string& instance);

  bool IsLike(const RecordedAction& other) const;
  // "asked coder: fix the parser", on one printable line.
  std::string Describe() const;

  Kind kind = Kind::kSend;
  wire::MessageId id;  // The message that it sent, answered or gave back.
  std::string target;  // An address, or a board and a key.
  wire::Body body;
  std::vector<wire::Attachment> artifacts;
  std::optional<std::string> failure;  // Of a reply or an exit.
};

// The instance's life was ended from outside, or the journal ends.
struct RecordedEnd {
  bool was_at_work = false;  // False if it had settled all its mail.
  bool was_crash = false;
};

struct ReplayScript {
  struct Line {
    Instant at;
    std::variant<core::ReplayInput, RecordedAction, RecordedEnd> what;
    bool came_back = false;  // The input is mail that was not settled that time.
  };

  // Reads the journal of the channel's session. `agent` may also name an agent of which just one
  // instance has run.
  static Result<ReplayScript> Read(agentlink::Channel& channel, const std::string& agent);

  std::string instance;
  std::vector<Line> lines;
};

}  // namespace bulkhead::cli
