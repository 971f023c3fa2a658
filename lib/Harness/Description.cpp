//===- Description.cpp - What a description means -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Description.h"

#include "fa/Harness/Batch.h"
#include "fa/Harness/Inputs.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace fa_mlir::harness;
using namespace mlir;
using mlir::fa::AttentionOpInterface;

Result<Description> Description::find(ModuleOp module,
                                      const runtime::Entry &entry,
                                      const Tensors &tensors) {
  StringRef kind = isBackward(entry) ? "fa.attention_backward" : "fa.attention";
  SmallVector<AttentionOpInterface> all, named;
  module.walk([&](AttentionOpInterface op) {
    if (op->getName().getStringRef() != kind)
      return;
    all.push_back(op);
    auto function = op->getParentOfType<FunctionOpInterface>();
    if (function && function.getName() == entry.name)
      named.push_back(op);
  });
  if (all.empty())
    return invalid("--check needs an '" + kind +
                   "'; give the description with --reference");
  if (all.size() > 1 && named.size() != 1)
    return invalid("--check needs exactly one '" + kind + "' in @" +
                   entry.name + ", but there are " + Twine(named.size()));
  Description description;
  description.op = all.size() == 1 ? all.front() : named.front();
  if (Status status = description.bind(entry, tensors); !status)
    return status.error();
  return description;
}

static bool fits(const Tensor &tensor, Type type) {
  auto shaped = dyn_cast<ShapedType>(type);
  return std::ssize(tensor.getShape()) == (shaped ? shaped.getRank() : 0) &&
         tensor.holdsFloats() == isa<FloatType>(getElementTypeOrSelf(type));
}

Status Description::bind(const runtime::Entry &entry, const Tensors &tensors) {
  Batch batch(entry, tensors);
  Interpreter::Captures captures;
  for (const fa::NamedOperand &operand : op.getNamedOperands()) {
    if (operand.name == "lse")
      continue;
    const Tensor *tensor = batch.find(operand.name);
    if (FloatAttr number;
        !tensor && matchPattern(operand.value, m_Constant(&number))) {
      constants.push_back(std::make_unique<Tensor>(
          std::move(*Tensor::create({}, ElementType::F32))));
      constants.back()->set(0, number.getValueAsDouble());
      tensor = constants.back().get();
    }
    if (!tensor || !fits(*tensor, operand.value.getType()))
      return invalid("'" + entry.name + "' lacks the operand '" + operand.name +
                     "' of the description");
    operands[operand.name] = tensor;
    captures.try_emplace(operand.value, tensor);
  }
  // The entry may be a kernel that asks less of its arguments.
  auto getSize = [&](const fa::OperandSize &size) {
    const Tensor *tensor = batch.find(size.operand.name);
    return tensor && size.dim < tensor->getShape().size()
               ? tensor->getShape()[size.dim] - size.isOffsets
               : ShapedType::kDynamic;
  };
  for (const auto &[what, lhs, rhs] : op.getSizeRules())
    if (failed(verifyCompatibleDims({getSize(lhs), getSize(rhs)})))
      return invalid("the description needs one " + what + " for '" +
                     lhs.operand.name + "' and '" + rhs.operand.name +
                     "', not " + Twine(getSize(lhs)) + " and " +
                     Twine(getSize(rhs)));
  if (int64_t keyHeads = operands["k"]->getHeads();
      keyHeads > 0 && operands["q"]->getHeads() % keyHeads != 0)
    return invalid("q has " + Twine(operands["q"]->getHeads()) +
                   " heads, which is not a multiple of the " + Twine(keyHeads) +
                   " heads of k");
  if (const Tensor *scale = batch.find("scale"))
    operands["scale"] = scale;
  group = operands["q"]->getHeads() /
          std::max<int64_t>(operands["k"]->getHeads(), 1);

  for (auto [region, interpreter] : {std::pair(&op.getMask(), &maskRegion),
                                     {&op.getScore(), &scoreRegion}}) {
    if (region->empty())
      continue;
    Result<Interpreter> created = Interpreter::create(*region, captures);
    if (!created)
      return created.error();
    *interpreter = std::move(*created);
  }
  return {};
}

double Description::read(StringRef name, ArrayRef<int64_t> position,
                         double otherwise) const {
  const Tensor *tensor = operands.lookup(name);
  if (!tensor)
    return otherwise;
  std::optional<int64_t> index = tensor->locate(
      position.take_back(tensor->getShape().size()), /*broadcasts=*/true);
  if (!index)
    return 0;
  return tensor->holdsFloats()
             ? tensor->get(*index)
             : static_cast<double>(tensor->getInteger(*index));
}

bool Description::isTopLeft() {
  return op.getAlignment() == fa::Alignment::TopLeft;
}

bool Description::hasLengthsBeforeAppend() {
  return op.getLengthsBeforeAppend();
}

uint64_t Description::getDocument(const Place &place, int64_t position) const {
  const Tensor &ids = *operands.at("documents");
  std::optional<int64_t> index;
  if (ids.getShape().size() == 2)
    index = ids.locate({place.batch, position}, /*broadcasts=*/false);
  else if (!operands.contains("kv_offsets") ||
           (position >= 0 && position < place.keys))
    index = ids.locate(place.keyOffset + position, /*broadcasts=*/false);
  return index ? ids.getBits(*index) : 0;
}

bool Description::passes(Attribute mask, const Place &place) const {
  int64_t i = place.position, j = place.key;
  auto passesPart = [&](Attribute part) { return passes(part, place); };
  return TypeSwitch<Attribute, bool>(mask)
      .Case([&](fa::CausalAttr) { return j <= i; })
      .Case([&](fa::WindowAttr window) {
        return i - j <= window.getLeft().value_or(INT32_MAX) &&
               j - i <= window.getRight().value_or(INT32_MAX);
      })
      .Case([&](fa::ChunkedAttr chunked) {
        return i >= 0 && i / chunked.getSize() == j / chunked.getSize();
      })
      .Case([&](fa::PrefixAttr prefix) { return j < prefix.getSize(); })
      .Case([&](fa::DocumentsAttr) {
        return getDocument(place, i) == getDocument(place, j);
      })
      .Case([&](fa::DenseAttr) {
        return read("dense_mask", {place.batch, place.head, place.row, j}, 0) !=
               0;
      })
      .Case([&](fa::AndAttr all) { return all_of(all.getParts(), passesPart); })
      .Case([&](fa::OrAttr any) { return any_of(any.getParts(), passesPart); })
      .Case([&](fa::NotAttr opposite) {
        return !passesPart(opposite.getPart());
      });
}

std::optional<bool> Description::isVisible(const Place &place) {
  if (place.row >= place.queries ||
      (op.getNamedMaskAttr() && !passes(op.getNamedMaskAttr(), place)))
    return false;
  if (!maskRegion)
    return true;
  const Interpreter::Scalar &visible = maskRegion->run(place);
  return visible.isDefined ? std::optional(!visible.integer.isZero())
                           : std::nullopt;
}

std::optional<double> Description::getScore(double dot, const Place &place,
                                            Precision precision) {
  auto round = [&](double x) {
    return precision == Precision::Single ? static_cast<float>(x) : x;
  };
  double score = round(dot * read("scale", {}, 1 / std::sqrt(op.getDepth())) *
                       read("q_scale", place.head, 1) *
                       read("k_scale", place.head / group, 1));
  if (op.getSoftcap()) {
    double cap = read("softcap", {}, 0);
    score = round(cap * round(std::tanh(round(score / cap))));
  }
  score = round(
      score + read("bias", {place.batch, place.head, place.row, place.key}, 0));
  auto distance = static_cast<double>(std::abs(place.position - place.key));
  score =
      round(score - round(read("alibi_slopes", {place.batch, place.head}, 0) *
                          distance));
  score += nudge;
  if (!scoreRegion)
    return score;
  const Interpreter::Scalar &result = scoreRegion->run(place, score, precision);
  return result.isDefined ? std::optional(result.real) : std::nullopt;
}

double Description::differentiate(double dot, const Place &place,
                                  SmallVectorImpl<Partial> &partials) {
  auto by = [&](double &variable) {
    constexpr double kStep = 0x1p-20;
    auto scoreAt = [&](double step) {
      llvm::SaveAndRestore moved(variable, variable + step);
      return getScore(dot, place, Precision::Double).value_or(NAN);
    };
    return (scoreAt(kStep) - scoreAt(-kStep)) / (2 * kStep);
  };
  partials.clear();
  auto add = [&](const Tensor &gradient, ArrayRef<int64_t> position,
                 bool broadcasts, double slope) {
    if (std::optional<int64_t> index = gradient.locate(
            position.take_back(gradient.getShape().size()), broadcasts))
      partials.push_back({&gradient, *index, slope});
  };
  if (const Tensor *gradient = operands.lookup("bias_grad"))
    add(*gradient, {place.batch, place.head, place.row, place.key}, true,
        by(nudge));
  if (const Tensor *gradient = operands.lookup("alibi_slopes_grad"))
    add(*gradient, {place.batch, place.head}, false,
        -static_cast<double>(std::abs(place.position - place.key)) * by(nudge));
  if (scoreRegion) {
    for (Interpreter::Mark &mark : scoreRegion->marks) {
      double slope = by(mark.nudge);
      add(*operands.at("capture_grad" + std::to_string(mark.number)),
          scoreRegion->getIndices(mark), mark.broadcasts, slope);
    }
  }
  return by(dot);
}

static uint32_t stir(uint32_t x) {
  x = (x ^ x >> 16) * 0x85EBCA6B;
  return x ^ x >> 13;
}

static uint32_t hash(std::initializer_list<uint64_t> words) {
  auto x = static_cast<uint32_t>(*words.begin());
  for (uint64_t word : llvm::drop_begin(words)) {
    x = stir(x + static_cast<uint32_t>(word) + 0x9E3779B9) * 0xC2B2AE35;
    x ^= x >> 16;
  }
  return x;
}

double Description::getDropout(const Place &place) const {
  const Tensor *seed = operands.lookup("seed");
  if (!seed)
    return 1;
  uint64_t low = seed->getBits(0), high = low >> 32;
  uint64_t batch = place.batch, head = place.head;
  uint32_t first = hash({low, 0, high, batch}),
           second = hash({high, 1, low, batch});
  auto scatter = [](int64_t index, uint32_t stride, uint32_t start) {
    return stir(static_cast<uint32_t>(index) * (stride | 1) + start) | 1;
  };
  uint32_t number =
      scatter(place.row, hash({first, head}), hash({second, head})) *
      scatter(place.key, first, second);
  double chance = read("dropout", {}, 0);
  return (number >> 8) >= std::floor(chance * 0x1p24) ? 1 / (1 - chance) : 0;
}

double Description::getSink(int64_t head) const {
  return read("sinks", head, -std::numeric_limits<double>::infinity());
}

double Description::getValueScale(int64_t head) const {
  return read("v_scale", head / group, 1);
}
