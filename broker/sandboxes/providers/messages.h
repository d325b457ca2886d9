#pragma once

// The JSON that a provider's program is sent, and how its answers are read.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "protocol/wire/codec.h"

namespace bulkhead::providers {

// The fields of a request that depend on its verb. A wire::Body is any JSON value.
struct VerbFields {
  struct BoxLimits {
    std::optional<uint64_t> memory;
    std::optional<wire::Body> cpus;
    std::optional<uint64_t> processes;
    std::optional<uint64_t> disk;

    BH_FIELDS(memory, cpus, processes, disk)
  };
  struct BoxMount {
    std::string from;
    std::string to;

    BH_FIELDS(from, to)
  };

  // These describe a life to `create`.
  std::optional<std::string> session;
  std::optional<std::string> agent;
  std::optional<std::string> agentlink;
  std::optional<wire::Body> image;   // A name, or null.
  std::optional<wire::Body> layers;  // A list of folders, or null.
  std::optional<std::string> user;
  std::optional<BoxLimits> limits;
  std::optional<std::vector<BoxMount>> mounts;
  std::optional<std::string> seccomp;

  std::optional<int64_t> lifetime_s;  // For `create` and `renew`.

  // These name a box.
  std::optional<std::string> box;
  std::optional<std::string> state;
  std::optional<std::string> run;
  std::optional<std::string> programs;

  BH_FIELDS(session, agent, agentlink, image, layers, user, limits, mounts, seccomp, lifetime_s,
            box, state, run, programs)
};

// Anything that the codec writes, as a JSON value. An empty optional is null.
template <class T>
wire::Body AsValue(const T& value) {
  std::string packed;
  wire::Encoder(packed).Write(value);
  return wire::Body::Packed(std::move(packed));
}
// A whole number is written without a fraction, for providers that read it as an integer.
wire::Body AsNumber(double number);

// The text of a string, or the spelling of any other value, such as 8080.
std::string TextOf(const wire::Body& value);

Error WrongAnswer(std::string_view verb, std::string_view why);
Result<wire::Body> ParseAnswer(std::string_view verb, std::string_view printed);

// Reads what a program printed for `verb`. Unknown keys are passed over.
template <wire::Record T>
Result<T> ReadAnswer(std::string_view verb, std::string_view printed) {
  BH_ASSIGN(const wire::Body object, ParseAnswer(verb, printed));
  Result<T> answer = wire::Decode<T>(object.packed());
  if (!answer) return WrongAnswer(verb, answer.error().message);
  return answer;
}

}  // namespace bulkhead::providers
