#pragma once

// A back end only creates, adopts and destroys a box over a volume, and reaches the supervisor in
// it. Everything above that is in supervised_life.cc, once for all kinds. No call blocks, and
// callbacks run later, on the loop.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/result.h"
#include "base/time.h"
#include "broker/sandboxes/backend/life.h"

namespace bulkhead::sandbox {

// What a life's folder holds.
struct LifeFolder {
  std::filesystem::path gate() const { return path / "gate"; }  // The sandbox sees this part.
  std::filesystem::path agent_socket() const { return gate() / "agent.sock"; }
  std::filesystem::path link_socket() const { return path / "link.sock"; }
  std::filesystem::path warden() const { return path / "warden"; }  // Its ProcessId.
  std::filesystem::path launch_log() const { return path / "launch.log"; }
  std::filesystem::path stamp() const { return path / "stamp"; }      // Of a seed not yet copied.
  std::filesystem::path told() const { return path / "told"; }        // To start the agent.
  std::filesystem::path kit() const { return path / "kit"; }          // For a remote box.
  std::filesystem::path fetched() const { return path / "fetched"; }  // Its volume, coming back.
  std::filesystem::path ending() const { return path / "ending"; }
  std::filesystem::path enclosure() const { return path / "enclosure"; }  // Its limits and cgroups.
  std::filesystem::path freezer() const { return path / "freezer"; }  // Names a v1 freezer's state.

  std::filesystem::path path;
};

// Creates a life's folder if need be, and returns where the broker must listen for that life's
// agent, before Start or Adopt. Listen with mode 0666: the sandbox may be another user.
Result<std::filesystem::path> PrepareAgentSocket(const std::filesystem::path& life_folder);

// Where things are, as seen from inside a box.
struct Layout {
  std::filesystem::path workspace;
  std::filesystem::path home;
  std::filesystem::path socket;            // The agent's.
  std::filesystem::path seed;              // If the life has one.
  std::filesystem::path programs;          // The folder that has `agentlink`.
  std::filesystem::path python;            // The Python package, if this kind brings it.
  std::map<std::string, std::string> env;  // What else this kind sets.
};

// A box that shares no files with the broker, and whose stream may break. `agentlink box RUN` runs
// in it, and the link carries the agent's socket and files.
struct Remote {
  std::filesystem::path run;  // These four are as seen from inside.
  std::filesystem::path programs;
  std::filesystem::path workspace;
  std::filesystem::path home;
  std::map<std::string, std::string> env;  // Its image's.
  Duration grace{30'000};                  // For how long it may be cut off.
};

// A sandbox with a supervisor in it. Destroying the object leaves the sandbox as it is.
class Box {
 public:
  virtual ~Box() = default;

  // Gives a socket that carries the stream link. A remote box is asked again whenever that ends or
  // falls silent, but never before `done` has run, and the last socket has been closed by then.
  // kGone means that it is of no use to ask again. Its first answer may take as long as it takes to
  // make the box, which it must itself bound.
  virtual void Connect(std::function<void(Result<Fd>)> done) = 0;
  // Of the supervisor, if it is on this host. Known once Connect is done.
  virtual std::optional<int32_t> pid() const = 0;
  // Of a remote back end's box. `grace` is always known, and the rest once Connect has succeeded.
  virtual Remote remote() const { return {}; }
  // A remote box that is paused, or being paused or resumed, is not cut off however silent it is.
  virtual bool paused() const { return false; }

  // Kills everything in the box, without its help. It leads to WhenGone in bounded time.
  virtual void Destroy() = 0;
  // `gone` runs when nothing of the box is left, however that came about, and may destroy it.
  virtual void WhenGone(std::function<void()> gone) = 0;
  // Why a box went before its supervisor was reached, and the fix.
  virtual std::string ExplainFailure() const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual bool is_remote() const { return false; }
  // Only of one that is not.
  virtual Layout LayoutOf(const LifeSpec& /*spec*/) const { return {}; }
  // Nothing may run before it can be found again from the life's folder.
  virtual void Create(const LifeSpec& spec,
                      std::function<void(Result<std::unique_ptr<Box>>)> done) = 0;
  // Null if no box of this kind is left of that life.
  virtual void Adopt(const LifeFolder& folder, std::function<void(std::unique_ptr<Box>)> done) = 0;
};

}  // namespace bulkhead::sandbox
