#include "module.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <cstring>

#include "../device.hpp"

namespace kohort::emulator {

std::string demangled(std::string_view name) {
  std::string text(name);
  if (char* const readable = abi::__cxa_demangle(text.c_str(), nullptr, nullptr, nullptr)) {
    text = readable;
    std::free(readable);
  }
  constexpr std::size_t longest = 400;
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

Module::Module(std::string_view ptx, int device) {
  std::vector<Relocation> relocations;
  for (Lexer lexer(ptx); !lexer.peek().empty();) {
    const std::string_view word = lexer.peek();
    if (word == ".func" || word == ".entry") {
      parse_function(lexer);
    } else if (word == ".global" || word == ".const") {
      parse_variable(lexer, device, relocations);
    } else if (word == ".shared") {
      const Declaration variable = lexer.declaration();
      _shared[variable.name] = place_shared(variable);
    } else if (word == "{") {
      lexer.skip_braces();  // A section of debugging information.
    } else {
      lexer.next();
    }
  }
  for (const Relocation& relocation : relocations) {
    const Address target = find_variable(relocation.symbol).value_or(address_of(find_function(relocation.symbol)));
    if (target == 0) stop("an initialiser in the PTX names {}, which is not declared", relocation.symbol);
    const Word value = (target + relocation.addend) >> relocation.shift;
    std::memcpy(relocation.place, &value, relocation.bytes);
  }
}

void Module::parse_function(Lexer& lexer) {
  const bool is_kernel = lexer.next() == ".entry";
  const auto begin = lexer.peek().begin();
  if (lexer.accept("(")) lexer.skip_past(")");
  const std::string_view name = lexer.next();
  Function& function = _functions[name];
  function.name = name;
  function.module = this;
  function.is_kernel = is_kernel;
  while (lexer.peek() != "{") {
    const std::string_view word = lexer.next();
    if (word == ".pragma") lexer.skip_past(";");
    if (word == ";") return;
  }
  lexer.skip_braces();
  function.source = {begin, lexer.peek().begin()};
}

void Module::parse_variable(Lexer& lexer, int device, std::vector<Relocation>& relocations) {
  const Memory memory = lexer.peek() == ".const" ? Memory::constant : Memory::device;
  const Declaration variable = lexer.declaration();
  std::vector<std::byte>& storage = _storage.emplace_back(variable.bytes + variable.alignment);
  const Address address = round_up(address_of(storage.data()), variable.alignment);
  auto* const bytes = reinterpret_cast<std::byte*>(address);
  _variables[variable.name] = address;
  add_region({.begin = address, .size = variable.bytes, .storage = bytes, .memory = memory, .device = device});

  lexer.accept("=");
  for (std::size_t offset = 0; !lexer.accept(";");) {
    if (lexer.accept("{") || lexer.accept("}") || lexer.accept(",") || lexer.accept(")")) continue;
    if (offset >= variable.bytes) stop("the initialiser of {} in the PTX is longer than the variable", variable.name);
    const bool numeric = lexer.at_number();
    const Word value = numeric ? lexer.number() : 1;
    // `0xff00(symbol)` is the second byte of an address.
    if (numeric && !lexer.accept("(")) {
      std::memcpy(bytes + offset, &value, variable.element_bytes);
    } else {
      if (lexer.accept("generic")) lexer.expect("(");
      const std::string_view symbol = lexer.next();
      lexer.accept(")");
      const Word addend = lexer.accept("+") ? lexer.number() : 0;
      relocations.push_back({bytes + offset, variable.element_bytes, symbol, addend, std::countr_zero(value)});
    }
    offset += variable.element_bytes;
  }
}

Function* Module::find_function(std::string_view name) {
  const auto found = _functions.find(name);
  return found == _functions.end() ? nullptr : &found->second;
}

std::optional<Address> Module::find_variable(std::string_view name) const {
  const auto found = _variables.find(name);
  return found == _variables.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Slot> Module::find_shared(std::string_view name) const {
  const auto found = _shared.find(name);
  return found == _shared.end() ? std::nullopt : std::optional(found->second);
}

Slot Module::place_shared(const Declaration& variable) {
  if (variable.bytes == 0) return {dynamic_shared_offset, 0};
  const std::lock_guard lock(_placing);
  const Slot slot{round_up(_static_shared_bytes, variable.alignment), variable.bytes};
  _static_shared_bytes = slot.offset + slot.bytes;
  if (_static_shared_bytes > dynamic_shared_offset) {
    stop("one source file's static shared variables exceed {} MiB together", dynamic_shared_offset >> 20);
  }
  return slot;
}

}  // namespace kohort::emulator
