#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "broker/secrets/secrets.h"
#include "broker/sessions/record.h"

namespace bulkhead::sessions {

// Which of its agent's kinds of sandbox a life has come to, and why not an earlier one.
class Placement {
 public:
  size_t choice() const { return choice_; }

  bool CanFallBack(const topologies::Agent& agent) const;
  // Moves on to the next kind, and returns its name.
  std::string FallBack(const topologies::Agent& agent, const std::string& kind,
                       const std::string& refusal);
  // "e2b is down: connection refused". Empty for a life that has its first choice.
  const std::string& why() const { return why_; }

  // For the broker that adopts the life.
  void Save(const std::filesystem::path& life_folder) const;
  void Load(const std::filesystem::path& life_folder);

 private:
  size_t choice_ = 0;
  std::string why_;
};

// For how long each instance of a session has had providers' boxes, in lives that have ended.
class BoxTime {
 public:
  explicit BoxTime(std::filesystem::path file);

  void Add(const std::string& instance, Duration time);
  // Adds to the rows, which have the time of their present lives, and sums them up.
  void Describe(core::SessionInfo& info) const;

 private:
  struct Times {
    std::map<std::string, Duration> instances;

    BH_FIELDS(instances)
  };

  std::filesystem::path file_;
  Times times_;
};

}  // namespace bulkhead::sessions
