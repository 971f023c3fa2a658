//===- PTX.cpp - Statements of inline PTX ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PTX.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <deque>

using namespace fa_mlir::emulator::nvidia;
using namespace llvm;
using Kind = Operand::Kind;

bool Statement::take(StringRef modifier) {
  auto found = find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

StringRef Statement::takeOneOf(ArrayRef<StringRef> choices) {
  for (StringRef choice : choices)
    if (take(choice))
      return choice;
  return {};
}

static bool hasForm(const Operand &operand, char form) {
  auto consistsOf = [&](Kind kind, char elementForm) {
    return operand.kind == kind &&
           all_of(operand.elements, [&](const Operand &element) {
             return hasForm(element, elementForm);
           });
  };
  switch (form) {
  case 'd':
    return operand.isDestination();
  case 'v':
    return operand.isValue();
  case 'D':
    return consistsOf(Kind::Vector, 'd');
  case 'V':
    return consistsOf(Kind::Vector, 'v');
  case 'p':
    return operand.isDestination() || consistsOf(Kind::Pair, 'd');
  case 'n':
    return operand.kind == Kind::Name;
  case 'a':
    return consistsOf(Kind::Address, 'v') && operand.elements.size() == 1;
  case 't':
    return operand.kind == Kind::Address && operand.elements.size() == 2 &&
           operand.elements[0].isValue() && hasForm(operand.elements[1], 'V');
  }
  llvm_unreachable("unknown operand form");
}

bool Statement::hasOperands(StringRef form) const {
  return std::ranges::equal(operands, form, hasForm);
}

namespace {

/// Each method returns false on a syntax error, which is then at `rest`. An
/// operand nests only as deep as PTX allows, so no text can exhaust the stack.
class Parser {
public:
  Parser(StringRef text, ArrayRef<Operand> arguments, unsigned &slotCount)
      : rest(text), arguments(arguments), slotCount(slotCount) {}

  Expected<std::vector<Statement>> parse();

private:
  struct Scope {
    Scope *parent;
    StringMap<Operand> registers;
    StringMap<unsigned> labels;
  };

  bool atEnd();
  bool consume(StringRef token) {
    return !atEnd() && rest.consume_front(token);
  }
  StringRef takeWord();
  bool parseItem();
  bool parseDeclaration();
  bool parseOperand(Operand &operand);
  bool parseVectorOrScalar(Operand &operand);
  bool parseScalar(Operand &operand);
  bool parseList(std::vector<Operand> &operands,
                 bool (Parser::*parseElement)(Operand &));
  Error resolveBranches();

  StringRef rest;
  ArrayRef<Operand> arguments;
  unsigned &slotCount;
  std::deque<Scope> scopes = {Scope{nullptr}};
  Scope *scope = &scopes.front();
  std::vector<Statement> statements;
  std::vector<const Scope *> statementScopes;
};

} // namespace

bool Parser::atEnd() {
  while (true) {
    rest = rest.ltrim();
    if (rest.starts_with("//"))
      rest = rest.split('\n').second;
    else if (rest.starts_with("/*"))
      rest = rest.split("*/").second;
    else
      return rest.empty();
  }
}

StringRef Parser::takeWord() {
  atEnd();
  StringRef start = rest;
  while (!rest.empty()) {
    if (isAlnum(rest.front()) || StringRef("_.%").contains(rest.front()))
      rest = rest.drop_front();
    // Scopes keep labels apart, so LLVM's unique number can be left in place.
    else if (!rest.consume_front("::") && !rest.consume_front("${:uid}"))
      break;
  }
  return start.drop_back(rest.size());
}

bool Parser::parseScalar(Operand &operand) {
  if (consume("!")) {
    if (consume("!") || !parseScalar(operand) || !operand.isValue())
      return false;
    operand.negated = true;
    return true;
  }
  if (consume("$")) {
    bool braced = rest.consume_front("{");
    unsigned index;
    if (rest.consumeInteger(10, index) || index >= arguments.size())
      return false;
    operand = arguments[index];
    return !braced || consume("}");
  }

  bool negative = consume("-");
  StringRef word = takeWord();
  if (word.empty())
    return false;
  if (isDigit(word.front())) {
    // 0f and 0d start the bits of a floating-point constant (section 4.5.2).
    bool isFloat = word.consume_front_insensitive("0f") ||
                   word.consume_front_insensitive("0d");
    uint64_t value;
    if (word.rtrim('U').getAsInteger(isFloat ? 16 : 0, value))
      return false;
    operand = Operand::getImmediate(negative ? -value : value);
    return !(isFloat && negative);
  }
  operand = {word == "_" ? Kind::Sink : Kind::Name};
  operand.name = word;
  for (const Scope *outer = scope; outer; outer = outer->parent) {
    if (auto found = outer->registers.find(word);
        found != outer->registers.end()) {
      operand = found->second;
      break;
    }
  }
  return !negative;
}

bool Parser::parseList(std::vector<Operand> &operands,
                       bool (Parser::*parseElement)(Operand &)) {
  do {
    if (!(this->*parseElement)(operands.emplace_back()))
      return false;
  } while (consume(","));
  return true;
}

bool Parser::parseVectorOrScalar(Operand &operand) {
  if (!consume("{"))
    return parseScalar(operand);
  operand.kind = Kind::Vector;
  return parseList(operand.elements, &Parser::parseScalar) && consume("}");
}

bool Parser::parseOperand(Operand &operand) {
  if (consume("[")) {
    operand.kind = Kind::Address;
    if (!parseList(operand.elements, &Parser::parseVectorOrScalar))
      return false;
    if (consume("+")) {
      Operand offset;
      if (!parseScalar(offset) || offset.kind != Kind::Immediate)
        return false;
      operand.value = offset.value;
    }
    return consume("]");
  }
  if (!parseVectorOrScalar(operand))
    return false;
  if (operand.kind == Kind::Vector || !consume("|"))
    return true;
  Operand pair = {Kind::Pair};
  pair.elements = {operand, Operand()};
  operand = std::move(pair);
  return parseScalar(operand.elements[1]);
}

bool Parser::parseDeclaration() {
  StringRef type = takeWord();
  unsigned bits = 1;
  if (type != ".pred" &&
      (type.ltrim(".bsuf").getAsInteger(10, bits) || bits > 64))
    return false;
  auto declare = [&](const Twine &name) {
    scope->registers[name.str()] = Operand::getRegister(slotCount++, bits);
  };
  do {
    StringRef name = takeWord();
    uint16_t count;
    if (name.empty())
      return false;
    if (!consume("<")) {
      declare(name);
      continue;
    }
    if (takeWord().getAsInteger(10, count) || !consume(">"))
      return false;
    for (unsigned index = 0; index < count; ++index)
      declare(name + Twine(index));
  } while (consume(","));
  return consume(";");
}

bool Parser::parseItem() {
  if (consume(";"))
    return true;
  if (consume("{")) {
    scope = &scopes.emplace_back(Scope{scope});
    return true;
  }
  if (scope->parent && consume("}")) {
    scope = scope->parent;
    return true;
  }
  if (consume(".reg"))
    return parseDeclaration();

  Statement statement;
  if (consume("@") &&
      !(parseScalar(statement.guard.emplace()) && statement.guard->isValue()))
    return false;
  StringRef word = takeWord();
  if (word.empty())
    return false;
  if (!statement.guard && consume(":"))
    return scope->labels.insert({word, statements.size()}).second;

  SmallVector<StringRef> parts;
  word.split(parts, '.');
  statement.spelling = word;
  statement.opcode = parts.front();
  for (StringRef modifier : drop_begin(parts))
    statement.modifiers.emplace_back(modifier);
  if (!consume(";") &&
      !(parseList(statement.operands, &Parser::parseOperand) && consume(";")))
    return false;
  statements.push_back(std::move(statement));
  statementScopes.push_back(scope);
  return true;
}

Error Parser::resolveBranches() {
  for (auto [statement, home] : zip_equal(statements, statementScopes)) {
    if (statement.opcode != "bra" || !statement.hasOperands("n"))
      continue;
    StringRef label = statement.operands[0].name;
    const Scope *outer = home;
    while (outer && !outer->labels.contains(label))
      outer = outer->parent;
    if (!outer)
      return createStringError("label '" + label + "' is not defined");
    statement.destination = outer->labels.at(label);
  }
  return Error::success();
}

Expected<std::vector<Statement>> Parser::parse() {
  while (!atEnd()) {
    StringRef item = rest;
    if (!parseItem())
      return createStringError("cannot parse PTX at '" +
                               item.split(';').first.take_front(80) + "'");
  }
  if (scope->parent)
    return createStringError("a '{' of inline PTX is not closed");
  if (Error error = resolveBranches())
    return std::move(error);
  return std::move(statements);
}

Expected<std::vector<Statement>>
fa_mlir::emulator::nvidia::parsePTX(StringRef text, ArrayRef<Operand> arguments,
                                    unsigned &slotCount) {
  return Parser(text, arguments, slotCount).parse();
}
