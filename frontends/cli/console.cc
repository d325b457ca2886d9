#include "frontends/cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <tuple>

#include "base/fd.h"
#include "base/format.h"
#include "base/result.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::cli {
namespace {

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

size_t Columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string PlainAmount(uint64_t amount) { return std::to_string(amount); }
std::string CpuAmount(uint64_t ms) { return Format("{:.1f}s", static_cast<double>(ms) / 1000); }

TextTable::Cell UsedOf(std::optional<uint64_t> used, std::optional<uint64_t> limit,
                       std::string (*show)(uint64_t) = PlainAmount) {
  if (!used) return {};
  return {limit ? show(*used) + '/' + show(*limit) : show(*used)};
}

}  // namespace

bool IsCapableTerminal(int fd) { return isatty(fd) == 1 && Variable("TERM") != "dumb"; }

Style Style::For(int fd) { return Style(IsCapableTerminal(fd) && Variable("NO_COLOR").empty()); }

std::string Style::Paint(Tone tone, std::string_view text) const {
  return Wrap(static_cast<int>(tone), text);
}

std::string Style::PaintNth(size_t index, std::string_view text) const {
  constexpr std::array kCodes = {36, 35, 32, 34, 33, 96, 95, 92, 94};  // Red means failure.
  return Wrap(kCodes[index % kCodes.size()], text);
}

std::string Style::Wrap(int code, std::string_view text) const {
  return colour_ && code != 0 ? Format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
}

Console::Console()
    : style_(Style::For(STDERR_FILENO)), terminal_(IsCapableTerminal(STDERR_FILENO)) {}

void Console::Write(std::string_view lines) {
  if (!lines.empty()) Redraw(lines, progress_);
}

void Console::Say(std::string_view text, Tone tone) {
  std::string lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    lines += (lines.empty() ? "" : "  ") + style_.Paint(tone, Printable(line)) + '\n';
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  Write(lines);
}

void Console::Progress(std::string text) {
  if (!terminal_) return;
  text.resize(FirstBytes(text, Columns() - 1).size());  // A line that wraps cannot be erased.
  if (text != progress_) Redraw("", std::move(text));
}

void Console::Redraw(std::string_view lines, std::string progress) {
  // The cursor rests at the start of the progress, so that an echoed ^C is erased with it.
  std::string bytes = progress_.empty() ? "" : '\r' + std::string(progress_.size(), ' ') + '\r';
  bytes += lines;
  progress_ = std::move(progress);
  if (!progress_.empty()) bytes += style_.Paint(Tone::kFaint, progress_) + '\r';
  std::ignore = WriteAll(STDERR_FILENO, bytes);
}

TextTable::TextTable(const std::vector<std::string>& headings) : widths_(headings.size()) {
  std::vector<Cell> row;
  row.reserve(headings.size());
  for (const std::string& heading : headings) row.push_back({heading, Tone::kBold});
  Add(std::move(row));
}

void TextTable::Add(std::vector<Cell> row) {
  BH_CHECK(row.size() == widths_.size());
  for (size_t column = 0; column < row.size(); ++column) {
    std::string& text = row[column].text;
    text = text.empty() ? "-" : Printable(text);
    widths_[column] = std::max(widths_[column], text.size());
  }
  rows_.push_back(std::move(row));
}

std::string TextTable::Render(const Style& style) const {
  std::string lines;
  for (const std::vector<Cell>& row : rows_) {
    for (size_t column = 0; column < row.size(); ++column) {
      const Cell& cell = row[column];
      lines += style.Paint(cell.tone, cell.text);
      if (column + 1 < row.size()) lines.append(widths_[column] - cell.text.size() + 2, ' ');
    }
    lines += '\n';
  }
  return lines;
}

std::string SizeWord(uint64_t bytes) {
  std::string word = FormatSize(bytes);
  std::erase(word, ' ');
  return word;
}

std::string AgeWord(Instant since) {
  return FormatDuration(std::chrono::ceil<std::chrono::seconds>(Now() - since));
}

std::string ListBudgets(std::span<const core::BudgetInfo> budgets, const Style& style) {
  TextTable table({"BUDGET", "MESSAGES", "CHAIN", "CPU", "TOKENS"});
  std::string spent;
  for (const core::BudgetInfo& budget : budgets) {
    table.Add({{budget.agent.value_or("(session)"), budget.spent ? Tone::kBad : Tone::kPlain},
               UsedOf(budget.used.messages, budget.limits.messages),
               UsedOf(budget.used.chain, budget.limits.chain),
               UsedOf(budget.used.cpu_ms, budget.limits.cpu_ms, CpuAmount),
               UsedOf(budget.used.tokens, budget.limits.tokens)});
    if (budget.spent) spent += style.Paint(Tone::kBad, *budget.spent) + '\n';
  }
  return table.Render(style) + spent;
}

}  // namespace bulkhead::cli
