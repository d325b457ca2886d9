#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "topologies/reader.h"

namespace bulkhead::topologies {

inline Source SourceOf(std::string text, const char* path = "/teams/one/team.yaml") {
  return {std::move(text), path, "/home/user"};
}

inline Topology Good(const std::string& text) {
  Result<Topology> topology = Read(SourceOf(text), {});
  EXPECT_TRUE(topology) << topology.error().message;
  return topology ? *topology : Topology{.agents = {{}}};
}

// The problems, without the file's name.
inline std::string Bad(const std::string& text, const Limits& limits = {}) {
  const Source source = SourceOf(text);
  const Result<Topology> topology = Read(source, limits);
  if (topology) return "accepted";
  std::string problems = topology.error().message;
  const std::string prefix = source.path.native() + ":";
  for (size_t at = 0; (at = problems.find(prefix)) != std::string::npos;) {
    problems.erase(at, prefix.size());
  }
  return problems;
}

// Each text gives one problem, which starts like this.
inline void ExpectRefused(std::initializer_list<std::pair<std::string, std::string>> cases) {
  for (const auto& [text, start] : cases) {
    const std::string problems = Bad(text);
    EXPECT_THAT(problems, testing::StartsWith(start)) << text;
    EXPECT_EQ(problems.find('\n'), std::string::npos) << problems;
  }
}

}  // namespace bulkhead::topologies
