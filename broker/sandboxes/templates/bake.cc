#include "broker/sandboxes/templates/bake.h"

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/format.h"
#include "base/text.h"
#include "broker/egress/gateway.h"

namespace bulkhead::templates {
namespace {

using topologies::Template;

constexpr size_t kLongestLine = 2000;
constexpr size_t kMostLinesShown = 20'000;
constexpr size_t kLinesInError = 20;
constexpr int32_t kNoSuchProgram = 127;

// A step as the topology has it.
std::string Spell(const std::vector<std::string>& argv) {
  const bool is_script = argv.size() == 3 && argv[0].ends_with("sh") && argv[1] == "-c";
  return Excerpt(is_script ? argv[2] : Join(argv, " "), 200);
}

sandbox::LifeSpec SpecOf(const BakeOrder& order, const egress::NetworkPlan& plan) {
  const auto& baked = std::get<Template>(order.recipe.source);
  sandbox::LifeSpec spec{.instance = baked.name};
  // An image is built as root. On the host's /usr, that would only make installers try to write it.
  spec.agent = {.name = baked.name, .files = baked.files, .root = order.base.is_image};
  spec.folder = order.draft.life();
  spec.volume = order.draft.layer().folder;
  spec.seed = order.recipe.seed;
  spec.layers = order.layers;
  spec.root = order.base;
  for (const auto& [name, value] : baked.env) spec.root.env[name] = value;
  spec.purpose = sandbox::Purpose::kBake;
  spec.env = plan.env;
  spec.ports = plan.ports();
  return spec;
}

// One idle life, in which the steps run as commands.
class Bake {
 public:
  Bake(Loop& loop, const BakeOrder& order, const egress::NetworkPlan& plan)
      : order_(order),
        baked_(std::get<Template>(order.recipe.source)),
        spec_(SpecOf(order, plan)),
        deadline_(loop),
        gateway_(loop,
                 {.instance = baked_.name,
                  .record = [this](const egress::NetworkEvent& event) { NoteNetwork(event); }},
                 plan, order.request.secrets) {}

  Task<Result<sandbox::Root>> Run(sandbox::Backend& sandboxes) {
    const Promise<sandbox::Ending> ended;
    BH_CO_ASSIGN(box_, sandboxes.Create(spec_, {.started = [this] { steps_.Spawn(RunSteps()); },
                                                .ended = ended,
                                                .connected =
                                                    [this](uint16_t port, Fd socket) {
                                                      gateway_.Accept(port, std::move(socket));
                                                    }}));
    deadline_.Set(order_.timeout, [this] {
      Conclude(Fail(Code::kTimeout,
                    "{} was still running after {} (the config file's bake_timeout)", Doing(),
                    FormatDuration(order_.timeout)));
    });
    const std::stop_callback cancel(order_.stop, [this] {
      Conclude(Error{Code::kCancelled, "it was cancelled"});
    });
    const sandbox::Ending ending = co_await ended;

    Flush();
    const Result<void> outcome = outcome_.value_or(Error{Code::kFailed, "it " + ending.Describe()});
    if (outcome) co_return spec_.root;
    Error error = outcome.error();
    if (!last_lines_.empty()) error.message += "; its output ended with:";
    for (const std::string& line : last_lines_) error.message += "\n  " + line;
    co_return error;
  }

 private:
  Task<> RunSteps() {
    for (const std::vector<std::string>& argv : baked_.setup) {
      if (outcome_ || box_->has_hit_limit()) co_return;
      order_.progress(
          Format("{}: step {} of {}: {}", baked_.name, ++step_, baked_.setup.size(), Spell(argv)));
      const int32_t exit_code = co_await RunCommand(argv);
      if (box_->has_hit_limit()) co_return;  // The life's ending says why.
      if (exit_code == 0) continue;
      const bool lacks_program = exit_code == kNoSuchProgram && !spec_.root.is_image;
      Conclude(Fail(Code::kFailed, "{} exited with code {}{}", Doing(), exit_code,
                    lacks_program ? " (of the host's programs, a setup has those in /usr)" : ""));
    }
    if (!box_->has_hit_limit()) Conclude({});
  }

  // Shows the command's output, and gives its exit code.
  Task<int32_t> RunCommand(const std::vector<std::string>& argv) {
    const auto command = box_->Run(argv);
    command->Write("", true, [] {});
    while (true) {
      const Promise<sandbox::ExecOutput> read;
      command->Read(read);
      const sandbox::ExecOutput output = co_await read;
      Split(out_, output.out);
      Split(err_, output.err);
      if (!output.exit_code) continue;
      Flush();
      co_return *output.exit_code;
    }
  }

  std::string Doing() const {
    return step_ == 0 ? "its sandbox"
                      : Format("step {} ({})", step_, Spell(baked_.setup[step_ - 1]));
  }

  void Split(std::string& line, std::string_view bytes) {
    for (const char byte : bytes) {
      const bool ends = byte == '\n' || byte == '\r';
      if (!ends) line += byte;
      if (!line.empty() && (ends || line.size() == kLongestLine)) Show(std::exchange(line, {}));
    }
  }

  void Flush() {
    Split(out_, "\n");
    Split(err_, "\n");
  }

  void Show(const std::string& line) {
    if (last_lines_.size() == kLinesInError) last_lines_.pop_front();
    last_lines_.push_back(Format("{} | {}", baked_.name, Printable(line)));
    if (++lines_ <= kMostLinesShown) order_.progress(last_lines_.back());
    if (lines_ == kMostLinesShown) order_.progress(baked_.name + ": no more output is shown");
  }

  void NoteNetwork(const egress::NetworkEvent& event) {
    if (const auto* denied = std::get_if<core::Denied>(&event)) Show("denied: " + denied->error);
    const auto* ended = std::get_if<egress::Disconnected>(&event);
    if (ended != nullptr && ended->error) Show(Format("{}: {}", ended->endpoint, *ended->error));
  }

  // The first outcome counts.
  void Conclude(Result<void> outcome) {
    if (outcome_) return;
    outcome_ = std::move(outcome);
    deadline_.Cancel();
    box_->Kill();
  }

  const BakeOrder& order_;
  const Template& baked_;
  sandbox::LifeSpec spec_;
  Timer deadline_;
  egress::Gateway gateway_;
  std::unique_ptr<sandbox::Box> box_;
  size_t step_ = 0;  // How many have begun.
  std::optional<Result<void>> outcome_;

  std::string out_;  // The line that each stream is in the middle of.
  std::string err_;
  size_t lines_ = 0;
  std::deque<std::string> last_lines_;
  TaskGroup steps_;
};

}  // namespace

Task<Result<sandbox::Root>> BakeTemplate(Loop& loop, sandbox::Backend& sandboxes,
                                         const BakeOrder& order) {
  BH_CO_ASSIGN(const egress::NetworkPlan plan,
               egress::PlanFor(*order.request.topology, std::get<Template>(order.recipe.source)));
  Bake bake(loop, order, plan);
  co_return co_await bake.Run(sandboxes);
}

}  // namespace bulkhead::templates
