#include <thread>

#include "base/format.h"
#include "broker/sandboxes/imports/root.h"
#include "broker/sandboxes/imports/workspace.h"
#include "broker/sandboxes/templates/maker.h"

namespace bulkhead::templates {
namespace {

Result<sandbox::Root> Fill(const Recipe& recipe, const sandbox::Layer& layer,
                           const std::optional<sandbox::Layer>& earlier, imports::ImportJob job) {
  if (const auto* workspace = std::get_if<topologies::Workspace>(&recipe.source)) {
    job.into = layer.workspace();
    BH_TRY(imports::SnapshotWorkspace(*workspace, job, earlier ? earlier->workspace() : ""));
    return sandbox::Root();
  }
  job.into = layer.root();
  BH_ASSIGN(imports::ImageConfig config,
            imports::ImportRoot(std::get<topologies::Base>(recipe.source), job));
  return sandbox::Root{
      .is_image = true, .env = std::move(config.env), .workdir = std::move(config.workdir)};
}

// On a thread of its own: it may take minutes, and sandboxes need the loop's threads to start.
class LayerImport final : public Maker {
 public:
  LayerImport(Loop& loop, const Options& options, const Recipe& recipe, const LayerDraft& draft,
              const std::optional<sandbox::Layer>& earlier, MakerEvents events)
      : events_(std::make_shared<MakerEvents>(std::move(events))) {
    imports::ImportJob job{.uid = options.uid, .gid = options.gid, .home = options.home};
    const std::weak_ptr<MakerEvents> weak = events_;
    job.progress = [&loop, weak](const std::string& line) {
      loop.Post([weak, line] {
        if (const auto listening = weak.lock()) listening->progress(line);
      });
    };
    const auto finish = [&loop, weak](Result<sandbox::Root> root) {
      loop.Post([weak, root = std::move(root)] {
        if (const auto listening = weak.lock()) listening->done(root);
      });
    };
    try {
      thread_ = std::jthread([finish, recipe, draft, earlier, job](std::stop_token stop) mutable {
        job.stop = std::move(stop);
        finish(Fill(recipe, draft.layer(), earlier, job));
      });
    } catch (const std::system_error& error) {
      finish(SystemError(error.code().value(), "cannot start a thread"));
    }
  }

  void Cancel() override { thread_.request_stop(); }

 private:
  std::shared_ptr<MakerEvents> events_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Maker> StartImport(Loop& loop, const Options& options, const Recipe& recipe,
                                   const LayerDraft& draft,
                                   const std::optional<sandbox::Layer>& earlier,
                                   MakerEvents events) {
  return std::make_unique<LayerImport>(loop, options, recipe, draft, earlier, std::move(events));
}

}  // namespace bulkhead::templates
