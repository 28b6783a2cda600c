#include "evfs/base/ini.h"

#include <algorithm>
#include <utility>

namespace evfs {
namespace {

using Kind = IniLine::Kind;

// The last three are the no-break space, the zero-width space and the byte-order mark.
constexpr std::string_view kBlanks[] = {" ", "\t", "\u00a0", "\u200b", "\ufeff"};
constexpr std::pair<std::string_view, std::string_view> kQuotes[] = {
    {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

bool IsCommentOrBlank(std::string_view text) {
  text = TrimBlanks(text);
  return text.empty() || text[0] == '#' || text[0] == ';';
}

// A comment sign counts only at the start of a word, since a path may hold one.
std::string_view WithoutComment(std::string_view text) {
  for (size_t at = 0; (at = text.find_first_of("#;", at)) != text.npos; ++at) {
    const std::string_view before = text.substr(0, at);
    if (at == 0 || TrimBlanks(before).size() != at) return TrimBlanks(before);
  }
  return text;
}

IniLine ParseSection(uint32_t number, std::string_view line) {
  const size_t close = line.find(']');
  if (close == line.npos || !IsCommentOrBlank(line.substr(close + 1))) {
    return {Kind::kMalformed, number, line, "is no section; write it as [NAME]"};
  }
  return {Kind::kSection, number, TrimBlanks(line.substr(1, close - 1))};
}

IniLine ParsePair(uint32_t number, std::string_view line) {
  const size_t sign = line.find_first_of("=:");
  if (sign == line.npos || sign == 0) {
    return {Kind::kMalformed, number, line, "is no setting; write it as KEY = VALUE"};
  }
  const std::string_view key = TrimBlanks(line.substr(0, sign));
  std::string_view value = TrimBlanks(line.substr(sign + 1));
  for (const auto& [open, close] : kQuotes) {
    if (!value.starts_with(open)) continue;
    value.remove_prefix(open.size());
    const size_t end = value.find(close);
    if (end == value.npos || !IsCommentOrBlank(value.substr(end + close.size()))) {
      return {Kind::kMalformed, number, line,
              "has a stray quote; put all of the value in one pair"};
    }
    return {Kind::kPair, number, key, TrimBlanks(value.substr(0, end))};
  }
  return {Kind::kPair, number, key, WithoutComment(value)};
}

}  // namespace

std::string_view TrimBlanks(std::string_view text) {
  for (size_t before = text.npos; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

bool IsSpelling(std::string_view text, std::string_view name) {
  return std::ranges::equal(text, name, [](char written, char wanted) {
    if (written == '-' || written == ' ') return wanted == '_';
    return wanted == (written >= 'A' && written <= 'Z' ? written - 'A' + 'a' : written);
  });
}

IniLine IniReader::Next() {
  while (!rest_.empty()) {
    ++number_;
    const size_t end = std::min(rest_.find_first_of("\r\n"), rest_.size());
    const std::string_view line = TrimBlanks(rest_.substr(0, end));
    rest_.remove_prefix(end);
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(rest_.size(), 1));

    if (line.find('\0') != line.npos || line.starts_with("\xff\xfe")) {
      return {Kind::kMalformed, number_, {}, "the text is not UTF-8; save the file as UTF-8"};
    }
    if (IsCommentOrBlank(line)) continue;
    return line[0] == '[' ? ParseSection(number_, line) : ParsePair(number_, line);
  }
  return {};
}

}  // namespace evfs
