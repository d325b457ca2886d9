#include "broker/sandboxes/sandboxes.h"

#include <vector>

#include "base/format.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/link/supervised_life.h"
#include "broker/sandboxes/local/bubblewrap.h"
#include "broker/sandboxes/local/local.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;
using topologies::SandboxKind;

// Nothing says which kind made a folder, so each back end in turn destroys what it finds.
struct Reaping : std::enable_shared_from_this<Reaping> {
  void Next() {
    box.reset();
    if (backends.empty()) return RemoveFolder();
    Backend* backend = backends.back();
    backends.pop_back();
    backend->Adopt(folder, [self = shared_from_this()](std::unique_ptr<Box> found) {
      if (!found) return self->Next();
      self->box = std::move(found);
      self->box->WhenGone([self] { self->Next(); });
      self->box->Destroy();
    });
  }

  void RemoveFolder() {
    const auto self = shared_from_this();
    loop->Offload([self] { self->result = RemoveTree(self->folder.path); },
                  [self] { self->done(self->result); });
  }

  Loop* loop = nullptr;
  LifeFolder folder;
  std::function<void(Result<void>)> done;
  std::vector<Backend*> backends;
  std::unique_ptr<Box> box;
  Result<void> result;
};

}  // namespace

Sandboxes::Sandboxes(Loop& loop, SandboxesOptions options) : loop_(loop) {
  std::error_code ignored;  // Each start then reports what is missing.
  if (options.agentlink.empty()) {
    options.agentlink = fs::read_symlink("/proc/self/exe", ignored).replace_filename("agentlink");
  }
  home_ = options.home = fs::weakly_canonical(options.home, ignored);
  bubblewrap_ = MakeBubblewrap(loop, options);
  local_ = MakeLocal(loop, options);
  Serve(SandboxKind::kBubblewrap, *bubblewrap_);
  Serve(SandboxKind::kLocal, *local_);
}

Sandboxes::~Sandboxes() = default;

std::unique_ptr<Life> Sandboxes::Start(LifeSpec spec, LifeEvents events) {
  Backend& backend = *backends_.at(spec.agent.sandbox);
  return StartLife(loop_, backend, home_, std::move(spec), std::move(events));
}

std::unique_ptr<Life> Sandboxes::Adopt(LifeSpec spec, LifeEvents events) {
  Backend& backend = *backends_.at(spec.agent.sandbox);
  return AdoptLife(loop_, backend, std::move(spec), std::move(events));
}

void Sandboxes::Reap(const fs::path& life_folder, std::function<void(Result<void>)> done) {
  const auto reaping = std::make_shared<Reaping>();
  reaping->loop = &loop_;
  reaping->folder = {life_folder};
  reaping->done = std::move(done);
  for (const auto& [kind, backend] : backends_) reaping->backends.push_back(backend);
  reaping->Next();
}

}  // namespace bulkhead::sandbox
