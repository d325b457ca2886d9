#pragma once

// The values that TopologyBuilder's methods take.

#include <chrono>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace bulkhead {

// A line of the caller's code. Debian 12's clang has no std::source_location.
struct CodeLine {
  static CodeLine Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file = "";
  int line = 0;
};

// The value of a key in a topology file: text, a number, a duration, null, a list or a map. It
// remembers the line of C++ that made it, for errors.
class Setting {
 public:
  Setting(std::nullptr_t, CodeLine at = CodeLine::Here()) : at_(at) {}
  Setting(std::string text, CodeLine at = CodeLine::Here());
  Setting(const char* text, CodeLine at = CodeLine::Here()) : Setting(std::string(text), at) {}
  Setting(std::string_view text, CodeLine at = CodeLine::Here()) : Setting(std::string(text), at) {}
  Setting(const std::filesystem::path& path, CodeLine at = CodeLine::Here())
      : Setting(path.native(), at) {}
  template <std::same_as<bool> Flag>
  Setting(Flag flag, CodeLine at = CodeLine::Here()) : Setting(flag ? "true" : "false", at) {}
  template <std::integral Number>
  requires(sizeof(Number) > 1) Setting(Number number, CodeLine at = CodeLine::Here())
      : Setting(std::to_string(number), at) {}
  template <std::floating_point Number>
  Setting(Number number, CodeLine at = CodeLine::Here()) : Setting(Spell(number), at) {}
  template <class Count, class Unit>
  Setting(std::chrono::duration<Count, Unit> time, CodeLine at = CodeLine::Here())
      : Setting(std::to_string(std::chrono::ceil<std::chrono::milliseconds>(time).count()) + "ms",
                at) {}
  Setting(std::initializer_list<Setting> items, CodeLine at = CodeLine::Here());
  template <class Item>
  Setting(const std::vector<Item>& items, CodeLine at = CodeLine::Here())
      : kind_(Kind::kList), at_(at) {
    for (const Item& item : items) items_.emplace_back(item).at_ = at;
  }

  // Map({{"from", "tools/v2.sh"}, {"to", "run.sh"}})
  static Setting Map(std::initializer_list<std::pair<std::string, Setting>> entries,
                     CodeLine at = CodeLine::Here());
  // {param: NAME} and {secret: NAME}, with a `prefix` unless that is empty.
  static Setting Param(std::string name, std::string prefix = "", CodeLine at = CodeLine::Here());
  static Setting Secret(std::string name, std::string prefix = "", CodeLine at = CodeLine::Here());

 private:
  friend class TopologyBuilder;
  friend class TopologyPart;

  enum class Kind { kNull, kText, kList, kMap };

  static std::string Spell(double number);
  static Setting Reference(const char* kind, std::string name, std::string prefix, CodeLine at);

  // Returns the value of a key, adding it as null if need be. A Setting that is not a map becomes
  // one.
  Setting& Entry(const std::string& key, CodeLine at);
  void Put(const std::string& key, Setting value);
  void Append(Setting item);
  // Appends JSON with each key and value on a line of its own, and the line of C++ that each came
  // from.
  void Write(std::string& json, std::vector<CodeLine>& lines) const;

  Kind kind_ = Kind::kNull;
  CodeLine at_;
  std::string text_;
  // A map's keys and values alternate. It is a list because TopologyParts point at its items.
  std::list<Setting> items_;
};

}  // namespace bulkhead
