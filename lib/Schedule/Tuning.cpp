//===- Tuning.cpp - Schedules that were measured --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Schedule/Tuning.h"

#include "fa/Support/Files.h"
#include "fa/Support/Text.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fa;
namespace json = llvm::json;

constexpr StringLiteral kFormat = "fa-tuning";
constexpr int64_t kVersion = 1;
constexpr size_t kMaxBytes = size_t{64} << 20;
constexpr int64_t kMaxNesting = 32, kMaxSplits = 128;

// Reading

/// Reports `message`, and returns false. A path keeps only a literal.
static bool refuse(json::Path path, StringLiteral message) {
  path.report(message);
  return false;
}

/// A misspelt key or word would leave its case unused, with no sign of that.
static bool hasOnly(const json::Value &value, ArrayRef<StringRef> keys,
                    json::Path path) {
  const json::Object *object = value.getAsObject();
  if (!object)
    return refuse(path, "expected object");
  for (const auto &member : *object)
    if (!llvm::is_contained(keys, StringRef(member.first)))
      return refuse(path.field(member.first), "unknown key");
  return true;
}

/// Checks that `Tuning::describe` could have made `value`.
static bool checkProblem(const json::Value &value, json::Path path) {
  if (!hasOnly(value,
               {"q", "kv", "out", "depth", "value_depth", "group", "queries",
                "keys", "mask", "scored", "splits", "pass"},
               path))
    return false;
  const json::Object &problem = *value.getAsObject();
  auto isOneOf = [&](StringRef key, ArrayRef<StringRef> words,
                     StringLiteral message) {
    return llvm::is_contained(words, problem.getString(key).value_or("")) ||
           refuse(path.field(key), message);
  };
  auto isInput = [&](StringRef key) {
    return isOneOf(key, {"bf16", "f16", "f32", "f8E4M3FN"},
                   "expected bf16, f16, f32 or f8E4M3FN");
  };
  auto isWithin = [&](StringRef key, int64_t least, int64_t most,
                      StringLiteral message) {
    int64_t number = problem.getInteger(key).value_or(-1);
    return (number >= least && number <= most) ||
           refuse(path.field(key), message);
  };
  auto isDepth = [&](StringRef key) {
    return isWithin(key, 1, kMaxDepth, "expected a number from 1 to 2048");
  };
  return isInput("q") && isInput("kv") &&
         isOneOf("out", {"bf16", "f16", "f32"}, "expected bf16, f16 or f32") &&
         isDepth("depth") && isDepth("value_depth") &&
         isWithin("group", 1, INT64_MAX, "expected a positive number") &&
         isOneOf("queries", {"dense", "ragged"}, "expected dense or ragged") &&
         isOneOf("keys", {"dense", "ragged", "paged"},
                 "expected dense, ragged or paged") &&
         isOneOf("mask", {"even", "triangular", "banded", "listed"},
                 "expected even, triangular, banded or listed") &&
         (problem.getBoolean("scored").has_value() ||
          refuse(path.field("scored"), "expected boolean")) &&
         isWithin("splits", 0, kMaxSplits, "expected a number from 0 to 128") &&
         (!problem.get("pass") ||
          (isOneOf("pass", {"backward"}, "expected backward, or no pass") &&
           isOneOf("kv", *problem.getString("q"),
                   "expected the type of q in a backward pass") &&
           isOneOf("keys", {"dense", "ragged"},
                   "expected dense or ragged in a backward pass") &&
           isWithin("splits", 0, 0, "expected 0 in a backward pass")));
}

static bool readLoops(const json::Value &value, Tuning::Choice &choice,
                      json::Path path) {
  json::ObjectMapper object(value, path);
  if (!object)
    return false;
  const json::Object &given = *value.getAsObject();
  for (ArrayRef<BackwardLoop> loops : getSummingLoops()) {
    if (loops.size() != given.size() ||
        !llvm::all_of(
            loops, [&](BackwardLoop loop) { return given.get(getName(loop)); }))
      continue;
    return llvm::all_of(loops, [&](BackwardLoop loop) {
      return object.map(getName(loop), choice.loops[loop]);
    });
  }
  return refuse(path, "expected dqkv alone, or dq with dkv, with dkv_apart, or "
                      "with dk and dv");
}

static bool readChoice(const json::Value &value, Tuning::Choice &choice,
                       json::Path path) {
  json::ObjectMapper object(value, path);
  if (!object || !object.mapOptional("schedule", choice.schedule) ||
      !object.mapOptional("splits", choice.splits))
    return false;
  if (const json::Value *loops = value.getAsObject()->get("loops");
      loops && !readLoops(*loops, choice, path.field("loops")))
    return false;
  if (choice.splits < 0 || choice.splits > kMaxSplits)
    return refuse(path.field("splits"), "expected a number from 0 to 128");
  return !choice.splits || !choice.schedule.empty() ||
         refuse(path, "expected a schedule beside the splits");
}

/// Checks that the choices of `tuned` are for its pass.
static bool checkChoices(const Tuning::Case &tuned, json::Path path) {
  auto check = [&](const Tuning::Choice &choice, json::Path place) {
    if (tuned.problem.get("pass"))
      return choice.schedule.empty() ||
             refuse(place,
                    "expected loops, and no schedule, in a backward pass");
    return choice.loops.empty() ||
           refuse(place, "expected \"pass\": \"backward\" in the problem of a "
                         "case with loops");
  };
  json::Path trials = path.field("trials");
  return check(tuned.best, path.field("best")) &&
         llvm::all_of(llvm::seq<unsigned>(tuned.trials.size()),
                      [&](unsigned i) {
                        return check(tuned.trials[i].choice, trials.index(i));
                      });
}

namespace mlir::fa {
static bool fromJSON(const json::Value &value, Tuning::Choice &choice,
                     json::Path path) {
  return hasOnly(value, {"schedule", "splits", "loops"}, path) &&
         readChoice(value, choice, path);
}

static bool fromJSON(const json::Value &value, Tuning::Trial &trial,
                     json::Path path) {
  json::ObjectMapper object(value, path);
  return hasOnly(value,
                 {"schedule", "splits", "loops", "failure", "microseconds"},
                 path) &&
         readChoice(value, trial.choice, path) &&
         object.mapOptional("failure", trial.failure) &&
         (!trial.failure.empty() ||
          object.map("microseconds", trial.microseconds));
}

static bool fromJSON(const json::Value &value, Tuning::Sizes &sizes,
                     json::Path path) {
  json::ObjectMapper object(value, path);
  if (!hasOnly(value, {"batch", "heads", "queries", "keys"}, path) ||
      !object.map("batch", sizes.batch) || !object.map("heads", sizes.heads) ||
      !object.map("queries", sizes.queries) || !object.map("keys", sizes.keys))
    return false;
  if (std::min({sizes.batch, sizes.heads, sizes.queries, sizes.keys}) > 0)
    return true;
  path.report("expected positive sizes");
  return false;
}

static bool fromJSON(const json::Value &value, Tuning::Case &tuned,
                     json::Path path) {
  json::ObjectMapper object(value, path);
  if (!hasOnly(value,
               {"target", "device", "problem", "sizes", "best", "trials"},
               path) ||
      !object.map("target", tuned.target) ||
      !object.mapOptional("device", tuned.device) ||
      !object.map("sizes", tuned.sizes) || !object.map("best", tuned.best) ||
      !object.mapOptional("trials", tuned.trials))
    return false;
  if (llvm::none_of(getTargets(), [&](const Target *target) {
        return target->chip.name == tuned.target;
      }))
    return refuse(path.field("target"), "expected the name of a GPU target");
  const json::Value *problem = value.getAsObject()->get("problem");
  if (!problem)
    return refuse(path.field("problem"), "missing value");
  if (!checkProblem(*problem, path.field("problem")))
    return false;
  tuned.problem = *problem->getAsObject();
  return checkChoices(tuned, path);
}
} // namespace mlir::fa

/// A number too large for a double is read as an infinity, which JSON cannot
/// spell when the file is written again.
static bool checkFinite(const json::Value &value, json::Path path) {
  if (const json::Object *object = value.getAsObject())
    return llvm::all_of(*object, [&](const auto &member) {
      return checkFinite(member.second, path.field(member.first));
    });
  if (const json::Array *array = value.getAsArray())
    return llvm::all_of(llvm::seq<unsigned>(array->size()), [&](unsigned i) {
      return checkFinite((*array)[i], path.index(i));
    });
  if (std::isfinite(value.getAsNumber().value_or(0)))
    return true;
  path.report("expected a finite number");
  return false;
}

static llvm::Expected<Tuning> parse(StringRef text) {
  text.consume_front(kByteOrderMark);
  if (text.size() > kMaxBytes || findTooDeep(text, kMaxNesting))
    return llvm::createStringError(
        llvm::formatv("it is past the limit of {0} MiB or of {1} levels",
                      kMaxBytes >> 20, kMaxNesting));
  llvm::Expected<json::Value> value = json::parse(text);
  if (!value)
    return value.takeError();
  const json::Object *file = value->getAsObject();
  if (!file || file->getString("format") != kFormat)
    return llvm::createStringError("its \"format\" is not \"" + kFormat + "\"");
  if (int64_t version = file->getInteger("version").value_or(0);
      version != kVersion)
    return llvm::createStringError(
        llvm::formatv("it has version {0}, but this fa-mlir reads version {1}",
                      version, kVersion));

  Tuning tuning;
  json::Path::Root root;
  if (!checkFinite(*value, root) ||
      !hasOnly(*value, {"format", "version", "cases"}, root) ||
      !json::ObjectMapper(*value, root).map("cases", tuning.cases))
    return root.getError();
  return tuning;
}

llvm::Expected<Tuning> Tuning::read(StringRef source) {
  auto explain = [](const Twine &name,
                    llvm::Expected<Tuning> tuning) -> llvm::Expected<Tuning> {
    if (tuning)
      return tuning;
    return llvm::createStringError("cannot read the tuning file" + name + ": " +
                                   toString(tuning.takeError()));
  };
  if (source.starts_with("{"))
    return explain("", parse(source));
  auto file = readFile(source, kMaxBytes);
  return explain(" '" + source + "'",
                 file ? parse((*file)->getBuffer()) : file.takeError());
}

// Writing

static void write(json::OStream &out, const Tuning::Choice &choice) {
  if (!choice.schedule.empty())
    out.attribute("schedule", choice.schedule);
  if (choice.splits)
    out.attribute("splits", choice.splits);
  if (choice.loops.empty())
    return;
  out.attributeObject("loops", [&] {
    for (const auto &[loop, schedule] : choice.loops)
      out.attribute(getName(loop), schedule);
  });
}

static void write(json::OStream &out, const Tuning::Trial &trial) {
  write(out, trial.choice);
  if (!trial.failure.empty())
    return out.attribute("failure", json::fixUTF8(trial.failure));
  out.attributeBegin("microseconds");
  out.rawValue(llvm::formatv("{0:f2}", trial.microseconds).str());
  out.attributeEnd();
}

static void write(json::OStream &out, const Tuning::Case &tuned) {
  out.attribute("target", tuned.target);
  out.attribute("device", json::fixUTF8(tuned.device));
  out.attribute("problem", json::Object(tuned.problem));
  auto [batch, heads, queries, keys] = tuned.sizes;
  out.attribute("sizes", json::Object{{"batch", batch},
                                      {"heads", heads},
                                      {"queries", queries},
                                      {"keys", keys}});
  out.attributeObject("best", [&] { write(out, tuned.best); });
  out.attributeArray("trials", [&] {
    for (const Tuning::Trial &trial : tuned.trials)
      out.object([&] { write(out, trial); });
  });
}

std::string Tuning::print() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  json::OStream out(stream, /*IndentSize=*/1);
  out.object([&] {
    out.attribute("format", kFormat);
    out.attribute("version", kVersion);
    out.attributeArray("cases", [&] {
      for (const Case &tuned : cases)
        out.object([&] { write(out, tuned); });
    });
  });
  return text + "\n";
}

// Matching

json::Object Tuning::describe(Pass pass, const Problem &problem) {
  auto spell = [](Type type) { return llvm::formatv("{0}", type).str(); };
  bool isF32 = problem.isPrecise();
  json::Object object{{"q", isF32 ? "f32" : spell(problem.input)},
                      {"kv", isF32 ? "f32" : spell(problem.cache)},
                      {"out", spell(problem.output)},
                      {"depth", problem.depth},
                      {"value_depth", problem.valueDepth},
                      {"group", problem.group},
                      {"queries", problem.ragged ? "ragged" : "dense"},
                      {"keys", problem.isPaged() ? "paged"
                               : problem.gathers ? "ragged"
                                                 : "dense"},
                      {"mask", problem.listed       ? "listed"
                               : problem.banded     ? "banded"
                               : problem.triangular ? "triangular"
                                                    : "even"},
                      {"scored", problem.scored},
                      {"splits", problem.splits}};
  if (pass == Pass::Backward)
    object["pass"] = "backward";
  return object;
}

SmallVector<const Tuning::Case *> Tuning::find(const Target &target, Pass pass,
                                               const Problem &problem) const {
  SmallVector<const Case *> found;
  // Each schedule rounds in its own way.
  if (problem.batchInvariant)
    return found;
  json::Object wanted = describe(pass, problem);
  for (const Case &tuned : cases)
    if (tuned.target == target.chip.name && tuned.problem == wanted &&
        !tuned.best.isDefault())
      found.push_back(&tuned);
  llvm::stable_sort(found, [](const Case *lhs, const Case *rhs) {
    return lhs->sizes < rhs->sizes;
  });
  return found;
}

Guard Tuning::Case::getGuard(const CallSizes &call) const {
  auto isNear = [](const Formula &actual, int64_t measured) {
    return actual > measured / 2 && actual <= measured;
  };
  return isNear(call.batch, sizes.batch) && isNear(call.heads, sizes.heads) &&
         isNear(call.queries, sizes.queries) && isNear(call.keys, sizes.keys);
}
