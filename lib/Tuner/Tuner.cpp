//===- Tuner.cpp - Find schedules by measuring them -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The search climbs. It tries what the target proposes, and then the neighbours
// of the best choice so far, until none of them is better. A backward pass has
// several plans, and no neighbour leads from one to another. So each plan that
// is close to the best has a climb of its own.

#include "Bench.h"
#include "Choices.h"
#include "Subject.h"

#include "fa/Compiler/Compiler.h"
#include "fa/Support/Files.h"

#include "llvm/Support/ThreadPool.h"

#include <map>

using namespace mlir;
using namespace mlir::fa;
using namespace ::fa_mlir;
using namespace ::fa_mlir::tuner;
using harness::invalid;
using llvm::formatv;

using Choice = Tuning::Choice;
using Trial = Tuning::Trial;

/// Times that differ by less than this factor count as equal.
constexpr double kNoise = 1.01;
/// A plan that is slower than the best by this factor is given up.
constexpr double kHopeless = 1.2;

static std::string spell(const Choice &choice) {
  if (choice.isDefault())
    return "the default";
  SmallVector<std::string> loops;
  for (const auto &[loop, schedule] : choice.loops)
    loops.push_back((getName(loop) + ": " + schedule).str());
  if (!loops.empty())
    return llvm::join(loops, "; ");
  return choice.schedule +
         (choice.splits ? formatv(" in {0} splits", choice.splits).str() : "");
}

static Status save(const Tuning &tuning, StringRef path) {
  if (llvm::Error error = writeFile(path, tuning.print()))
    return invalid(toString(std::move(error)));
  return {};
}

namespace {
/// A choice, ready to launch.
struct Kernel {
  runtime::Bundle bundle;
  std::unique_ptr<runtime::Executable> executable;
  /// That of the plan which the call selects.
  std::string guard;
};
using Compiled = Result<std::shared_ptr<Kernel>>;

/// The search for one shape.
class Search {
public:
  Search(const Options &options, const Space &space, Bench &bench,
         Tuning &tuning, Tuning::Case &tuned)
      : options(options), space(space), bench(bench), tuning(tuning),
        tuned(tuned), pool(llvm::hardware_concurrency(options.jobs)) {}
  /// The pool waits for its tasks, which need not compile any more.
  ~Search() { isOver = true; }

  Status run() {
    // No search ends without the default's time, and what kept an earlier run
    // from it may have passed.
    llvm::erase_if(tuned.trials, [](const Trial &trial) {
      return trial.choice.isDefault() && !trial.failure.empty();
    });
    Choices choices = space.getProposed();
    choices.insert(choices.begin(), Choice());
    // The time that each plan, known by its loops, last went on from.
    std::map<SmallVector<BackwardLoop>, double> leaders;
    while (!choices.empty()) {
      if (Status status = tryEach(std::exchange(choices, {})); !status)
        return status;
      std::vector<Trial> ranked = rankSchedules();
      for (const auto &[choice, time, failure] : ranked) {
        auto [leader, isNew] = leaders.try_emplace(
            llvm::to_vector(llvm::make_first_range(choice.loops)), time);
        bool gains = time < leader->second && kNoise * time <= leader->second;
        if (!isNew && !gains)
          continue;
        leader->second = time;
        if (time <= kHopeless * ranked[0].microseconds)
          llvm::append_range(choices, space.getNeighbours(choice));
      }
    }
    return decide(rankSchedules());
  }

private:
  /// Compiles through a tuning file, so that what is measured is what the
  /// compiler will make of it.
  Compiled compile(Tuning one) const {
    std::string text = one.print();
    Subject subject(options);
    if (Status status = subject.parse(); !status)
      return status.error();
    auto kernel = std::make_shared<Kernel>();
    auto load = [&](size_t plan) -> Result<runtime::Selection> {
      Result<runtime::Bundle> bundle = subject.compile(text, plan);
      if (!bundle)
        return bundle.error();
      kernel->executable.reset();
      kernel->bundle = std::move(*bundle);
      auto created = runtime::Executable::create(
          kernel->bundle, kernel->bundle.entries[0], *bench.getDevice().driver);
      if (!created)
        return created.error();
      kernel->executable = std::move(*created);
      return kernel->executable->select(bench.getCall());
    };
    Result<runtime::Selection> selected = load(CompileOptions::kNoPlan);
    if (selected)
      selected = load(selected->plan - kernel->bundle.entries[0].plans.data());
    if (!selected)
      return selected.error();
    kernel->guard = selected->plan->guard;
    return kernel;
  }

  std::shared_future<Compiled> startCompiling(const Choice &choice) {
    std::shared_future<Compiled> &kernel = kernels[choice];
    if (!kernel.valid()) {
      Tuning one = {{{tuned.target, "", tuned.problem, tuned.sizes, choice}}};
      kernel = pool.async([this, one]() -> Compiled {
        return isOver ? invalid("") : compile(one);
      });
    }
    return kernel;
  }

  const Trial *find(const Choice &choice) const {
    auto found = std::ranges::find(tuned.trials, choice, &Trial::choice);
    return found == tuned.trials.end() ? nullptr : &*found;
  }

  /// Returns the trials of schedules that have a time, quickest first.
  std::vector<Trial> rankSchedules() const {
    std::vector<Trial> ranked;
    for (const Trial &trial : tuned.trials)
      if (trial.failure.empty() && !trial.choice.isDefault())
        ranked.push_back(trial);
    std::ranges::stable_sort(ranked, {}, &Trial::microseconds);
    return ranked;
  }

  /// Returns the median times of `rivals`, which take turns.
  Result<std::vector<double>> race(ArrayRef<Choice> rivals, size_t rounds) {
    std::vector<std::vector<double>> times(rivals.size());
    for (size_t turn : llvm::seq(rounds * rivals.size())) {
      size_t rival = (turn + turn / rivals.size()) % rivals.size();
      Compiled kernel = startCompiling(rivals[rival]).get();
      Result<double> time =
          kernel ? bench.time(*(*kernel)->executable) : kernel.error();
      if (!time)
        return time.error();
      times[rival].push_back(*time);
    }
    std::vector<double> medians;
    for (std::vector<double> &all : times) {
      llvm::sort(all);
      medians.push_back(all[rounds / 2]);
    }
    return medians;
  }

  Result<double> measure(const Choice &choice) {
    Compiled kernel = startCompiling(choice).get();
    // A relay needs enough queries, and some products a kind of device.
    if (kernel && !choice.loops.empty())
      if (Compiled usual = startCompiling({}).get();
          usual && (*usual)->guard == (*kernel)->guard)
        return invalid("its plan does not serve this call on this device");
    Result<std::string> wrong =
        kernel ? bench.check(*(*kernel)->executable) : kernel.error();
    if (!wrong || !wrong->empty())
      return wrong ? invalid(*wrong) : wrong.error();
    Result<std::vector<double>> times = race(choice, /*rounds=*/3);
    if (!times)
      return times.error();
    return times->front();
  }

  Status tryEach(Choices choices) {
    llvm::erase_if(choices, [&](const Choice &choice) { return find(choice); });
    size_t room =
        options.budget - std::min<size_t>(options.budget, tuned.trials.size());
    if (room == 0 && !find({}))
      room = 1;
    choices.resize(std::min(choices.size(), room));
    for (const Choice &choice : choices)
      startCompiling(choice);
    size_t planned = tuned.trials.size() + choices.size();
    for (const Choice &choice : choices) {
      Result<double> time = measure(choice);
      Trial trial = {choice, time ? *time : 0,
                     time ? "" : time.error().message};
      tuned.trials.push_back(trial);
      if (std::vector<Trial> ranked = rankSchedules(); !ranked.empty())
        choose(ranked[0], getDefaultTime());
      Status status =
          note(formatv("  [{0}/{1}] {2}: {3}", tuned.trials.size(), planned,
                       time ? formatv("{0,8:f2} us", *time).str() : "failed",
                       spell(choice) + (time ? "" : "\n    " + trial.failure)));
      // After a fault, a GPU refuses all further work of this process.
      if (status && !time)
        status = bench.getDevice().gpu->synchronize();
      if (!status)
        return status;
    }
    return {};
  }

  double getDefaultTime() const {
    const Trial *trial = find({});
    return trial && trial->failure.empty() ? trial->microseconds : INFINITY;
  }

  void choose(const Trial &quickest, double defaultTime) {
    bool gains = kNoise * quickest.microseconds < defaultTime;
    tuned.best = gains ? quickest.choice : Choice();
  }

  /// A GPU's clock drifts, so the best few meet the default again.
  Status decide(ArrayRef<Trial> ranked) {
    if (std::isinf(getDefaultTime()))
      return invalid("the default failed, so there is nothing to compare with");
    Choices rivals = {Choice()};
    for (const Trial &trial : ranked.take_front(3))
      startCompiling(rivals.emplace_back(trial.choice));
    Result<std::vector<double>> times = race(rivals, /*rounds=*/9);
    if (!times)
      return times.error();
    auto quickest = llvm::min_element(*times);
    choose({rivals[quickest - times->begin()], *quickest}, times->front());
    if (tuned.best.isDefault())
      return note(formatv("  kept the default, at {0:f2} us", times->front()));
    return note(
        formatv("  chose {0}, at {1:f2} us against the default's {2:f2}",
                spell(tuned.best), *quickest, times->front()));
  }

  Status note(const std::string &line) {
    Status status = save(tuning, options.path);
    if (status && !options.report(line))
      return invalid("tuning was stopped; " + options.path +
                     " holds what was measured");
    return status;
  }

  const Options &options;
  const Space &space;
  Bench &bench;
  Tuning &tuning;
  Tuning::Case &tuned;
  std::map<Choice, std::shared_future<Compiled>> kernels;
  std::atomic<bool> isOver = false;
  llvm::DefaultThreadPool pool;
};

/// A description with the arguments for one shape.
struct Instance {
  Subject &subject;
  const runtime::Bundle &bundle;
  const runtime::Entry &entry;
  harness::Tensors tensors;
  Tuning::Sizes sizes;
};
} // namespace

/// Calls `action` for each shape, once all of them have proved well formed.
static Status forEachShape(const Options &options,
                           function_ref<Status(Instance &)> action) {
  Subject subject(options);
  Status ready = subject.parse();
  if (ready)
    ready = subject.analyze();
  Result<runtime::Bundle> bundle =
      ready ? subject.compile("", CompileOptions::kNoPlan) : ready.error();
  if (!bundle)
    return bundle.error();
  const runtime::Entry &entry = bundle->entries[0];
  for (StringRef text : options.shapes)
    if (Result<harness::InputOptions> shape = parseShape(text, entry); !shape)
      return shape.error();

  for (StringRef text : options.shapes) {
    auto tensors = harness::makeArguments(entry, *parseShape(text, entry));
    Result<Tuning::Sizes> sizes =
        tensors ? evaluate(subject.getProblem().sizes, entry, *tensors)
                : tensors.error();
    if (!sizes)
      return invalid("the shape '" + text + "': " + sizes.error().message);
    options.report(text);
    Instance instance = {subject, *bundle, entry, std::move(*tensors), *sizes};
    if (Status status = action(instance); !status)
      return status;
  }
  return {};
}

/// Returns the target, or its variant for subgroups of `lanes` if it has one.
static const Target &getVariant(const Instance &instance, int64_t lanes) {
  const Target *target = lookupTarget(instance.entry.target,
                                      instance.subject.getModule().getLoc());
  for (const Target *variant : target->variants)
    if (variant->chip.lanes == lanes)
      return *variant;
  return *target;
}

Status tuner::list(const Options &options) {
  return forEachShape(options, [&](Instance &instance) {
    std::unique_ptr<Space> space =
        instance.subject.getSpace(getVariant(instance, 0), instance.sizes);
    Choices all = space->getProposed();
    for (const Choice &proposed : space->getProposed())
      for (const Choice &choice : space->getNeighbours(proposed))
        if (!llvm::is_contained(all, choice))
          all.push_back(choice);
    for (const Choice &choice : all)
      options.report("  " + spell(choice));
    return Status();
  });
}

/// Returns the case of `tuning` that is like `wanted`. Times from another
/// device are of no use, and go.
static Tuning::Case &findOrAdd(Tuning &tuning, Tuning::Case wanted) {
  for (Tuning::Case &tuned : tuning.cases) {
    if (tuned.target != wanted.target || tuned.problem != wanted.problem ||
        tuned.sizes != wanted.sizes)
      continue;
    if (tuned.device != wanted.device)
      tuned = std::move(wanted);
    return tuned;
  }
  return tuning.cases.emplace_back(std::move(wanted));
}

Status tuner::tune(const Options &options) {
  if (llvm::Error error = checkOutputs(options.path, {}))
    return invalid(toString(std::move(error)));
  registerAllTargets();
  Tuning tuning;
  if (llvm::sys::fs::exists(options.path))
    if (llvm::Error error = Tuning::read(options.path).moveInto(tuning))
      return invalid(toString(std::move(error)));

  return forEachShape(options, [&](Instance &instance) -> Status {
    auto &[subject, bundle, entry, tensors, sizes] = instance;
    auto description =
        harness::Description::find(subject.getModule(), entry, tensors);
    Bench bench(entry, tensors);
    Status status = description ? bench.open() : description.error();
    if (status && subject.getPass() == Tuning::Pass::Backward)
      status = subject.runForward(entry, tensors);
    if (status = status ? bench.prepare(bundle, *description) : status; !status)
      return status;

    runtime::GPUDriver &gpu = *bench.getDevice().gpu;
    std::unique_ptr<Space> space = subject.getSpace(
        getVariant(instance, gpu.getTraits().subgroupSize), sizes);
    Tuning::Case &tuned = findOrAdd(
        tuning,
        {entry.target, gpu.getName(),
         Tuning::describe(subject.getPass(), subject.getProblem()), sizes});
    return Search(options, *space, bench, tuning, tuned).run();
  });
}
