#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>

#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/cgroups/enclosure.h"
#include "protocol/control/provider.h"

namespace bulkhead::providers {

// How a life's box stands.
struct BoxStatus {
  std::string kind;
  std::string name;
  Duration age{};  // Since it was made, and until it was destroyed.
  bool pauses = false;
  std::optional<std::string> refusal;  // Why it could not be made, if the provider is down.
};

// A life's way to its box, beside Sandboxes. It stands in for this host's cgroups.
class BoxEnclosure : public cgroups::Enclosure {
 public:
  virtual BoxStatus status() const = 0;
};

// The back end of every kind that a provider serves. It lives on the loop, and outlives its lives
// and the loop's Run.
class Boxes final : public sandbox::Backend {
 public:
  struct Choice {
    Provider provider;
    std::map<std::string, std::string> env;  // All that its program gets.
    std::string image;                       // A registry's, if the provider is to fetch it.
  };

  // `report` is told of a failure that no caller waits for.
  Boxes(Loop& loop, const std::filesystem::path& home,
        std::function<void(const std::string&)> report);
  ~Boxes() override;

  // Before any life is adopted. It takes over what the last broker knew, and sweeps.
  Result<void> Load();

  // What this home's boxes are tagged with.
  const std::string& owner() const;

  // Before Sandboxes::Start. It must be concluded.
  std::unique_ptr<BoxEnclosure> Enclose(const sandbox::LifeSpec& spec, const Choice& choice,
                                        cgroups::EnclosureEvents events);
  // Beside Sandboxes::Adopt. Null if the life has no box.
  std::unique_ptr<BoxEnclosure> Reclaim(const sandbox::LifeSpec& spec,
                                        cgroups::EnclosureEvents events);

  // Destroys what those providers have of ours that belongs to no life. `done` runs in bounded
  // time, with a line for each provider that is known to have some left. The tries then go on.
  void Sweep(const Providers& providers, std::function<void(std::vector<std::string>)> done);
  // Whether a box is known to wait for its destruction.
  bool busy() const;

  bool is_remote() const override { return true; }
  void Create(const sandbox::LifeSpec& spec,
              std::function<void(Result<std::unique_ptr<sandbox::Box>>)> done) override;
  void Adopt(const sandbox::LifeFolder& folder,
             std::function<void(std::unique_ptr<sandbox::Box>)> done) override;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace bulkhead::providers
