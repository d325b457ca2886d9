#pragma once

// The way into this folder: reads a topology file, checks it and returns the model.

#include <map>
#include <optional>
#include <string>

#include "base/limits.h"
#include "base/path.h"
#include "base/result.h"
#include "topologies/model.h"
#include "topologies/names.h"

namespace bulkhead::topologies {

class AbilitySource;

// A topology file, with all that its meaning depends on.
struct Source {
  std::string text;  // YAML or JSON, in UTF-8 or UTF-16.
  fs::path path;     // Absolute. Paths in the text are relative to its folder.
  fs::path home;     // What ~ stands for.
  std::map<std::string, std::string> params;  // The values given at the start, as by --param.
  // Replaces every agent's `sandbox`: kinds with commas between them, or a plugin's absolute path.
  std::optional<std::string> sandbox;
  AbilitySource* catalog = nullptr;  // If set, ReadAndCheckHost asks it about each provider.
};

// Checks that `text` is valid for Source::sandbox.
Result<void> CheckSandboxOption(const std::string& text);

// Reads the file, and takes `home` from $HOME.
Result<Source> LoadSource(const fs::path& path, const Limits& limits);

// Like LoadSource, for text that is to be read as if it were in the file `path`.
Result<Source> SourceAt(const fs::path& path, std::string text);

// Reads and checks a topology. It touches no file, so a stored source always reads the same. The
// error (kInvalid) lists every problem, one a line, as "file:line:column: message".
Result<Topology> Read(const Source& source, const Limits& limits);

// Like Read, for a topology that is about to be used. It also fails if a path that the topology
// names is not on this host, or if the topology leaks.
Result<Topology> ReadAndCheckHost(const Source& source, const Limits& limits);

}  // namespace bulkhead::topologies
