//===- PackBundle.cpp - From entries and binaries to a bundle -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Binaries.h"
#include "fa/Target/CPU/Host.h"

#include "fa/Estimate/Estimate.h"
#include "fa/Runtime/BundleFile.h"
#include "fa/Runtime/Executable.h"
#include "fa/Target/Target.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fa;
using llvm::formatv;
namespace runtime = ::fa_mlir::runtime;

static runtime::ElementType getElementType(Type type) {
  type = getElementTypeOrSelf(type);
  using enum runtime::ElementType;
  if (type.isInteger(1))
    return Bool;
  if (type.isInteger(8))
    return type.isUnsignedInteger() ? U8 : I8;
  if (type.isInteger(16))
    return I16;
  if (type.isInteger(32))
    return type.isUnsignedInteger() ? U32 : I32;
  if (type.isInteger())
    return type.isUnsignedInteger() ? U64 : I64;
  if (isa<Float8E4M3FNType>(type))
    return F8E4M3;
  if (type.isBF16())
    return BF16;
  return type.isF16() ? F16 : F32;
}

static runtime::Argument packArgument(DeclareOp op) {
  using Kind = runtime::Argument::Kind;
  runtime::Argument argument = {op.getName().str(), Kind::Scalar,
                                getElementType(op.getType())};
  if (auto tensor = dyn_cast<RankedTensorType>(op.getType())) {
    argument.kind = op.getOutput() ? Kind::Output : Kind::Input;
    argument.strided = op.getStrided();
    for (int64_t size : tensor.getShape())
      argument.shape.push_back(
          ShapedType::isDynamic(size) ? runtime::Argument::kDynamic : size);
  }
  return argument;
}

static runtime::TensorMapParameter packTensorMap(TensorMapAttr map) {
  auto getFormulas = [](ArrayAttr formulas) {
    auto texts = formulas.getAsValueRange<StringAttr>();
    return std::vector<runtime::Formula>(texts.begin(), texts.end());
  };
  runtime::TensorMapParameter packed = {
      .type = getElementType(map.getElement()),
      .address = map.getAddress().str(),
      .sizes = getFormulas(map.getSizes()),
      .byteStrides = getFormulas(map.getStrides()),
      .swizzleBytes = static_cast<uint32_t>(map.getSwizzle())};
  for (const APInt &size : map.getBox().getAsValueRange<IntegerAttr>())
    packed.box.push_back(size.getLimitedValue(UINT32_MAX));
  return packed;
}

static std::optional<runtime::Parameter> packParameter(Attribute source) {
  if (auto formula = dyn_cast<StringAttr>(source);
      formula && formula.getType().isInteger())
    return runtime::IntegerParameter{
        formula.getType().getIntOrFloatBitWidth() / 8, formula.str()};
  if (auto scalar = dyn_cast<FlatSymbolRefAttr>(source))
    return runtime::ScalarParameter{scalar.getValue().str()};
  if (auto map = dyn_cast<TensorMapAttr>(source))
    return packTensorMap(map);
  return std::nullopt;
}

/// Returns `sources` under the bindings of `op`, if it has any.
static ArrayAttr applyBindings(ArrayAttr sources, fa::LaunchOp op) {
  auto bindings = op->getAttrOfType<DictionaryAttr>(kBindingsAttrName);
  if (!bindings)
    return sources;
  auto lookUp = [&](StringRef name) {
    auto formula = bindings.getAs<StringAttr>(name);
    return formula ? formula.getValue() : StringRef();
  };
  return cast<ArrayAttr>(
      sources.replace([&](StringAttr text) -> std::pair<Attribute, WalkResult> {
        return {StringAttr::get(substituteNames(text, lookUp), text.getType()),
                WalkResult::skip()};
      }));
}

static LogicalResult packParameters(ArrayAttr sources, fa::LaunchOp op,
                                    runtime::Launch &launch) {
  for (Attribute source : applyBindings(sources, op)) {
    std::optional<runtime::Parameter> parameter = packParameter(source);
    if (!parameter)
      return op.emitOpError("cannot supply the parameter ") << source;
    if (auto *integer = std::get_if<runtime::IntegerParameter>(&*parameter);
        integer && integer->value == kBlocksFormula)
      integer->value = op.getBlocks().str();
    launch.parameters.push_back(std::move(*parameter));
  }
  return success();
}

static std::optional<runtime::Code::Format> getFormat(gpu::ObjectAttr object) {
  DictionaryAttr properties = object.getProperties();
  auto name =
      properties ? properties.getAs<StringAttr>(kFormatAttrName) : nullptr;
  for (auto [format, known] : llvm::enumerate(runtime::kFormatNames))
    if (name && name.getValue() == StringRef(known))
      return static_cast<runtime::Code::Format>(format);
  return std::nullopt;
}

namespace {
class Packer {
public:
  Packer(ModuleOp module, bool estimates)
      : symbols(module), estimates(estimates) {}

  LogicalResult add(EntryOp op) {
    runtime::Entry entry = {getUniqueName(op.getLabel()), op.getTarget().str()};
    report << entry.name << " for " << entry.target << "\n";
    if (std::optional<StringRef> note = op.getNote())
      for (StringRef line : llvm::split(note->rtrim(), '\n'))
        report << "  " << line << "\n";
    for (auto argument : op.getOps<DeclareOp>())
      entry.arguments.push_back(packArgument(argument));
    if (entry.arguments.size() > runtime::Call::kMaxArguments)
      return emitError(op.getLoc(), "the op uses ")
             << entry.arguments.size()
             << " tensors and scalars, but a call passes at most "
             << runtime::Call::kMaxArguments
             << "; join some of those that its regions read into one tensor";
    for (auto rule : op.getOps<RequireOp>())
      entry.requirements.push_back(
          {rule.getCondition().str(), rule.getMessage().str()});
    for (auto plan : op.getOps<PlanOp>()) {
      entry.plans.push_back({plan.getName().str(), plan.getGuard().str(),
                             plan.getWarning().str(),
                             plan.getWorkspace().str()});
      for (auto launch : plan.getOps<fa::LaunchOp>())
        if (failed(add(launch, op, entry.plans.back())))
          return failure();
    }
    result.bundle.entries.push_back(std::move(entry));
    return success();
  }

  Compilation result;

private:
  /// The second op of a function `f` is `f.1`.
  std::string getUniqueName(StringRef label) {
    std::string name = label.str();
    while (!names.insert(name).second)
      name = formatv("{0}.{1}", label, ++suffixes[label]);
    return name;
  }

  LogicalResult add(fa::LaunchOp op, EntryOp entry, runtime::Plan &plan) {
    if (entry.getTarget() == kHostTarget)
      return addHostLaunch(op, plan);
    auto binary = symbols.lookup<gpu::BinaryOp>(op.getKernel());
    DictionaryAttr properties =
        binary ? cast<gpu::ObjectAttr>(binary.getObjects()[0]).getProperties()
               : nullptr;
    if (!properties)
      return op.emitOpError("expects a binary made by -fa-serialize");
    auto kernel = properties.getAs<StringAttr>(kKernelAttrName);
    auto threads = properties.getAs<IntegerAttr>(kThreadsAttrName);
    auto shared = properties.getAs<IntegerAttr>(kSharedBytesAttrName);
    auto parameters = properties.getAs<ArrayAttr>(kParametersAttrName);
    if (!kernel || !threads || !shared || !parameters)
      return op.emitOpError("expects a binary made by -fa-serialize");

    auto [known, isNew] = modules.try_emplace(binary, modules.size());
    if (isNew) {
      if (failed(addModule(binary)))
        return failure();
      report << "  " << plan.name << " kernel " << kernel.getValue() << "\n    "
             << properties.get(kScheduleAttrName) << "\n    "
             << threads.getInt() << " threads, " << shared.getInt()
             << " bytes of shared memory\n";
      if (auto text = properties.getAs<StringAttr>(kReportAttrName))
        report << "    " << text.getValue() << "\n";
      auto schedule = properties.getAs<ScheduleAttr>(kScheduleAttrName);
      if (estimates && schedule && !schedule.getNaive())
        addEstimate(
            {.target = entry.getTarget(),
             .name = kernel,
             .threads = static_cast<unsigned>(threads.getInt()),
             .residents = static_cast<unsigned>(schedule.getResidents()),
             .scores = static_cast<unsigned>(schedule.getQueries() *
                                             schedule.getKeys())});
    }
    runtime::Launch launch = {
        .module = known->second,
        .kernel = kernel.str(),
        .grid = {op.getBlocks().str(), "1", "1"},
        .block = {static_cast<uint32_t>(threads.getInt()), 1, 1},
        .cluster = {op.getCluster().str(), "1", "1"},
        .sharedBytes = static_cast<uint32_t>(shared.getInt()),
        .start = properties.contains(kStartsEarlyAttrName)
                     ? runtime::Start::Early
                     : runtime::Start::InOrder};
    plan.launches.push_back(std::move(launch));
    return packParameters(parameters, op, plan.launches.back());
  }

  LogicalResult addHostLaunch(fa::LaunchOp op, runtime::Plan &plan) {
    auto global = symbols.lookup<LLVM::GlobalOp>(op.getKernel());
    auto object = dyn_cast_if_present<StringAttr>(
        global ? global.getValueOrNull() : nullptr);
    auto parameters =
        object ? global->getAttrOfType<ArrayAttr>(kParametersAttrName)
               : nullptr;
    if (!parameters)
      return op.emitOpError(
          "expects an object made by -fa-serialize-host-kernels");

    auto [known, isNew] = modules.try_emplace(global, modules.size());
    if (isNew) {
      result.bundle.modules.emplace_back().forms.push_back(
          {runtime::Code::Format::HostObject, object.str()});
      report << "  " << plan.name << " kernel " << op.getKernel() << "\n    "
             << object.size() << " bytes of object code\n";
    }
    plan.launches.push_back({.module = known->second,
                             .kernel = op.getKernel().str(),
                             .grid = {op.getBlocks().str(), "1", "1"},
                             .block = {1, 1, 1},
                             .cluster = {op.getCluster().str(), "1", "1"},
                             .sharedBytes = 0});
    return packParameters(parameters, op, plan.launches.back());
  }

  LogicalResult addModule(gpu::BinaryOp binary) {
    runtime::Module &module = result.bundle.modules.emplace_back();
    for (auto object : binary.getObjects().getAsRange<gpu::ObjectAttr>()) {
      std::optional<runtime::Code::Format> format = getFormat(object);
      if (!format)
        return binary.emitOpError("expects each object to name its format in ")
               << kFormatAttrName;
      module.forms.push_back({*format, object.getObject().str()});
    }
    return success();
  }

  /// Reports on a kernel of the last module.
  void addEstimate(estimate::Kernel kernel) {
    for (const runtime::Code &code : result.bundle.modules.back().forms)
      if (code.format == runtime::Code::Format::LLVMBitcode)
        kernel.bitcode = code.bytes;
      else if (code.format == runtime::Code::Format::AMDGCN)
        kernel.assembly = code.bytes;
    std::string text = estimate::describeSpeed(kernel);
    for (StringRef line : llvm::split(StringRef(text).rtrim(), '\n'))
      report << "    " << line << "\n";
  }

  SymbolTable symbols;
  bool estimates;
  DenseMap<Operation *, unsigned> modules;
  llvm::StringSet<> names;
  llvm::StringMap<unsigned> suffixes;
  llvm::raw_string_ostream report{result.report};
};
} // namespace

FailureOr<Compilation> fa::packBundle(ModuleOp module, bool estimate) {
  Packer packer(module, estimate);
  for (auto entry : module.getOps<EntryOp>())
    if (failed(packer.add(entry)))
      return failure();
  if (packer.result.bundle.entries.empty())
    return emitError(module.getLoc(), "there is no 'fa.attention' to compile");
  // Only many ops can pass the limits of the format.
  if (packer.result.bundle.entries.size() > 1)
    if (auto read =
            runtime::readBundle(runtime::writeBundle(packer.result.bundle));
        !read)
      return emitError(module.getLoc(), read.error().message)
             << "; compile fewer ops at a time";
  return std::move(packer.result);
}
