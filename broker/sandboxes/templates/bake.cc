#include <deque>

#include "base/format.h"
#include "base/text.h"
#include "broker/egress/gateway.h"
#include "broker/sandboxes/templates/maker.h"

namespace bulkhead::templates {
namespace {

using topologies::Template;

constexpr size_t kLongestLine = 2000;
constexpr size_t kMostLinesShown = 20'000;
constexpr size_t kLinesInError = 20;
constexpr int32_t kNoSuchProgram = 127;

// As the topology has it.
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
class Bake final : public Maker {
 public:
  Bake(Loop& loop, sandbox::Backend& sandboxes, const BakeOrder& order,
       const egress::NetworkPlan& plan, MakerEvents events)
      : baked_(std::get<Template>(order.recipe.source)),
        events_(std::move(events)),
        deadline_(loop),
        gateway_(loop,
                 {.instance = baked_.name,
                  .record = [this](const egress::NetworkEvent& event) { NoteNetwork(event); }},
                 plan, order.request.secrets) {
    sandbox::LifeSpec spec = SpecOf(order, plan);
    root_ = spec.root;
    // Only a provider can be missing, and a setup runs on this host.
    life_ = *sandboxes.Create(
        std::move(spec),
        {.started = [this] { NextStep(); },
         .ended = [this](const sandbox::Ending& ending) { Finish(ending); },
         .connected = [this](uint16_t port,
                             Fd socket) { gateway_.Accept(port, std::move(socket)); }});
    deadline_.Set(order.timeout, [this, timeout = order.timeout] {
      Conclude(Fail(Code::kTimeout,
                    "{} was still running after {} (the config file's bake_timeout)", Doing(),
                    FormatDuration(timeout)));
    });
  }

  void Cancel() override { Conclude(Error{Code::kCancelled, "it was cancelled"}); }

 private:
  void NextStep() {
    if (outcome_ || life_->has_hit_limit()) return;
    if (step_ == baked_.setup.size()) return Conclude({});
    const std::vector<std::string>& argv = baked_.setup[step_++];
    events_.progress(
        Format("{}: step {} of {}: {}", baked_.name, step_, baked_.setup.size(), Spell(argv)));
    exec_ = life_->Run(argv);
    exec_->Write("", true, [] {});
    Read();
  }

  void Read() {
    exec_->Read([this](const sandbox::ExecOutput& output) {
      Split(out_, output.out);
      Split(err_, output.err);
      if (!output.exit_code) return Read();
      Flush();
      if (life_->has_hit_limit()) return;  // The life's ending says why.
      if (*output.exit_code == 0) return NextStep();
      const bool lacks_program = *output.exit_code == kNoSuchProgram && !root_.is_image;
      Conclude(Fail(Code::kFailed, "{} exited with code {}{}", Doing(), *output.exit_code,
                    lacks_program ? " (of the host's programs, a setup has those in /usr)" : ""));
    });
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
    if (++lines_ <= kMostLinesShown) events_.progress(last_lines_.back());
    if (lines_ == kMostLinesShown) events_.progress(baked_.name + ": no more output is shown");
  }

  void NoteNetwork(const egress::NetworkEvent& event) {
    if (const auto* denied = std::get_if<core::Denied>(&event)) Show("denied: " + denied->error);
    const auto* ended = std::get_if<egress::Disconnected>(&event);
    if (ended != nullptr && ended->error) Show(Format("{}: {}", ended->endpoint, *ended->error));
  }

  void Conclude(Result<void> outcome) {
    if (outcome_) return;
    outcome_ = std::move(outcome);
    deadline_.Cancel();
    life_->Kill();
  }

  void Finish(const sandbox::Ending& ending) {
    Flush();
    const Result<void> outcome = outcome_.value_or(Error{Code::kFailed, "it " + ending.Describe()});
    const auto done = std::move(events_.done);
    if (outcome) return done(root_);
    Error error = outcome.error();
    if (!last_lines_.empty()) error.message += "; its output ended with:";
    for (const std::string& line : last_lines_) error.message += "\n  " + line;
    done(error);
  }

  Template baked_;
  MakerEvents events_;
  Timer deadline_;
  egress::Gateway gateway_;
  sandbox::Root root_;
  std::unique_ptr<sandbox::Box> life_;
  std::unique_ptr<sandbox::SandboxCommand> exec_;
  size_t step_ = 0;  // How many have begun.
  std::optional<Result<void>> outcome_;

  std::string out_;  // The line that each stream is in the middle of.
  std::string err_;
  size_t lines_ = 0;
  std::deque<std::string> last_lines_;
};

}  // namespace

Result<std::unique_ptr<Maker>> StartBake(Loop& loop, sandbox::Backend& sandboxes,
                                         const BakeOrder& order, MakerEvents events) {
  BH_ASSIGN(const egress::NetworkPlan plan,
            egress::PlanFor(*order.request.topology, std::get<Template>(order.recipe.source)));
  return std::make_unique<Bake>(loop, sandboxes, order, plan, std::move(events));
}

}  // namespace bulkhead::templates
