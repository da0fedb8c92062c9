// Turns a function's text into instructions.

#include <utility>

#include "../device.hpp"
#include "../execute/handlers.hpp"
#include "module.hpp"
#include "register_allocator.hpp"

namespace kohort::emulator {
namespace {

class Decoder {
 public:
  explicit Decoder(Function& function) : _function(function), _code(function.code), _lexer(function.source) {}

  void run() {
    parse_signature();
    parse_scope();
    if (!_jumps.empty()) stop("the PTX of {} has no label {}", demangled(_function.name), _jumps.front().label);
    _code.push_back({.handler = return_from_call, .operands = {}, .text = "ret;", .type = {}, .source_type = {}});
    _function.registers = _registers.assign(_code);
    _function.frame_bytes = round_up(_function.frame_bytes, frame_alignment);
  }

 private:
  struct Symbol {
    std::string_view name;
    Operand value;
    std::size_t bytes = 0;
    std::size_t count = 0;  ///< `%r<8>` declares `%r0` to `%r7`.
  };
  struct Jump {
    std::size_t position;
    std::string_view label;
  };

  Slot declare_slot(FixedRegister base, std::size_t& used) {
    const Declaration variable = _lexer.declaration();
    const Slot slot{round_up(used, variable.alignment), variable.bytes};
    used = slot.offset + slot.bytes;
    _function.frame_bytes = std::max(_function.frame_bytes, _frame_used);
    _symbols.push_back({variable.name, {base, slot.offset}, slot.bytes});
    return slot;
  }

  void parse_signature() {
    if (_lexer.accept("(")) {
      _function.result = declare_slot(frame_register, _frame_used);
      _lexer.expect(")");
    }
    _lexer.next();
    std::size_t kernel_bytes = 0;
    for (bool more = _lexer.accept("("); more && !_lexer.accept(")"); _lexer.accept(",")) {
      _function.parameters.push_back(_function.is_kernel ? declare_slot(parameters_register, kernel_bytes)
                                                         : declare_slot(frame_register, _frame_used));
    }
    while (!_lexer.accept("{")) {
      const std::string_view word = _lexer.next();
      if (word == ".minnctapersm") _function.min_blocks = static_cast<int>(_lexer.number());
      if (word == ".maxnreg") _function.max_registers = static_cast<int>(_lexer.number());
      if (word == ".maxntid" || word == ".reqntid") {
        _function.max_threads = static_cast<int>(_lexer.number());
        while (_lexer.accept(",")) _function.max_threads *= static_cast<int>(_lexer.number());
      }
    }
  }

  /// From after an opening brace past its partner. Names and labels declared there end there.
  void parse_scope() {
    const std::size_t outer_symbols = _symbols.size(), outer_frame = _frame_used, outer_jumps = _jumps.size();
    std::unordered_map<std::string_view, std::size_t> labels;
    while (!_lexer.accept("}")) {
      if (_lexer.accept(";")) continue;
      if (_lexer.accept("{")) {
        parse_scope();
      } else if (_lexer.at_directive()) {
        parse_directive();
      } else if (const std::string_view word = _lexer.next(); !_lexer.accept(":")) {
        parse_statement(word);
      } else if (_lexer.accept(".branchtargets")) {
        do {
          _jump_tables[word].push_back(_lexer.next());
        } while (_lexer.accept(","));
      } else {
        labels[word] = _code.size();
        _registers.note_label();
      }
    }
    const auto resolve = [&](const Jump& jump) {
      const auto label = labels.find(jump.label);
      if (label != labels.end()) _code[jump.position].operands[0].constant = label->second - jump.position;
      return label != labels.end();
    };
    _jumps.erase(std::remove_if(_jumps.begin() + outer_jumps, _jumps.end(), resolve), _jumps.end());
    _symbols.resize(outer_symbols);
    _frame_used = outer_frame;
  }

  void parse_directive() {
    const std::string_view word = _lexer.peek();
    if (word == ".reg" || word.starts_with(".reg.")) {
      while (_lexer.at_directive()) _lexer.next();
      do {
        Symbol symbol{_lexer.next(), {}};
        if (_lexer.accept("<")) {
          symbol.count = _lexer.number();
          _lexer.expect(">");
        }
        symbol.value.index = _registers.declare(std::max<std::size_t>(symbol.count, 1));
        _symbols.push_back(symbol);
      } while (_lexer.accept(","));
    } else if (word == ".local" || word == ".param") {
      declare_slot(frame_register, _frame_used);
    } else if (word == ".shared") {
      const Declaration variable = _lexer.declaration();
      const Slot slot = _function.shared_variables.emplace_back(_function.module->place_shared(variable));
      _symbols.push_back({variable.name, {zero_register, slot.offset}});
    } else if (word == ".loc") {
      _lexer.skip_line();
    } else {
      _lexer.skip_past(";");
    }
  }

  std::optional<Symbol> find_local(std::string_view name) const {
    for (auto symbol = _symbols.rbegin(); symbol != _symbols.rend(); ++symbol) {
      if (symbol->count == 0 && symbol->name == name) return *symbol;
      if (symbol->count == 0 || !name.starts_with(symbol->name)) continue;
      std::uint32_t number = 0;
      const auto [end, error] = std::from_chars(name.begin() + symbol->name.size(), name.end(), number);
      if (error == std::errc{} && end == name.end() && number < symbol->count) {
        return Symbol{name, {symbol->value.index + number}};
      }
    }
    return std::nullopt;
  }

  Operand resolve_name(std::string_view name) {
    Module& module = *_function.module;
    if (const auto symbol = find_local(name)) return symbol->value;
    if (name == "_") return {sink_register};
    if (name == "WARP_SZ") return {zero_register, warp_size};
    if (const auto address = module.find_variable(name)) return {zero_register, *address};
    if (const auto slot = module.find_shared(name)) {
      _function.shared_variables.push_back(*slot);
      return {zero_register, slot->offset};
    }
    if (Function* const callee = module.find_function(name)) {
      _function.callees.push_back(callee);
      return {zero_register, address_of(callee)};
    }
    _mnemonic.special_register = name;
    return {};
  }

  /// The operand belongs to the instruction that will be added next.
  Operand parse_operand(bool overwritten = false) {
    if (_lexer.at_number()) return {zero_register, _lexer.number()};
    const bool negated = _lexer.accept("!"), address = _lexer.accept("[");
    Operand operand = _lexer.at_number() ? Operand{zero_register, _lexer.number()} : resolve_name(_lexer.next());
    if (negated) operand.constant = 1;
    if (_lexer.accept("+")) operand.constant += _lexer.number();
    if (address) _lexer.expect("]");
    _registers.note_use(operand.index, _code.size(), overwritten && !address);
    return operand;
  }

  void parse_mnemonic(std::string_view word, Instruction& instruction) {
    // The vector is kept, so that decoding does not allocate for each instruction.
    _mnemonic = {word.substr(0, word.find('.')), std::move(_mnemonic.modifiers), 0, -1, false, {}};
    _mnemonic.modifiers.clear();
    bool typed = false;
    for (word.remove_prefix(_mnemonic.name.size()); !word.empty();) {
      const std::string_view modifier = word.substr(1, word.find('.', 1) - 1);
      word.remove_prefix(modifier.size() + 1);
      if (const auto type = parse_type(modifier)) {
        (std::exchange(typed, true) ? instruction.source_type : instruction.type) = *type;
      } else {
        _mnemonic.modifiers.push_back(modifier);
      }
    }
  }

  /// Returns whether the instruction has room for them all.
  bool parse_operands(Instruction& instruction, bool guarded) {
    int& count = _mnemonic.operand_count;
    instruction.operands[Instruction::second_result].index = sink_register;
    for (bool first = true; _lexer.peek() != ";"; first = false, _lexer.accept(",")) {
      const bool vector = _lexer.accept("{");
      if (vector) _mnemonic.vector_position = count;
      do {
        if (count == Instruction::second_result) return false;
        instruction.operands[count++] = parse_operand(first && !guarded);
      } while (vector && _lexer.accept(","));
      if (vector) {
        _lexer.expect("}");
        instruction.length = static_cast<std::uint8_t>(count - _mnemonic.vector_position);
      }
      if (_lexer.accept("|")) {
        _mnemonic.has_second_result = true;
        instruction.operands[Instruction::second_result] = parse_operand(!guarded);
      }
    }
    return true;
  }

  Slot parse_argument() {
    const std::string_view name = _lexer.next();
    const auto symbol = find_local(name);
    if (!symbol || symbol->value.index != frame_register) stop("a call in the PTX passes {} outside .param", name);
    return {symbol->value.constant, symbol->bytes};
  }

  void parse_call(Instruction& instruction) {
    CallSite& site = _function.call_sites.emplace_back();
    if (_lexer.accept("(")) {
      site.result = parse_argument();
      _lexer.skip_past(",");
    }
    instruction.handler = call;
    instruction.operands = {parse_operand(), Operand{zero_register, address_of(&site)}};
    if (instruction.operands[0].index != zero_register) _function.calls_indirectly = true;
    for (bool more = _lexer.accept(",") && _lexer.accept("("); more && !_lexer.accept(")"); _lexer.accept(",")) {
      site.arguments.push_back(parse_argument());
    }
  }

  void add_branch(Instruction instruction, std::string_view label, Operand condition) {
    instruction.handler = branch;
    instruction.operands = {Operand{}, condition};
    _jumps.push_back({_code.size(), label});
    _code.push_back(instruction);
  }

  void parse_statement(std::string_view word) {
    constexpr Operand always{zero_register, 1};
    Instruction instruction;
    instruction.text = word.data();
    const bool guarded = word == "@";
    const Operand condition = guarded ? parse_operand() : always;
    parse_mnemonic(guarded ? _lexer.next() : word, instruction);
    if (_mnemonic.name == "bra") return add_branch(instruction, _lexer.next(), condition);
    // Few other instructions have a predicate, so it becomes a step of its own, and the rest do not pay for it.
    if (guarded) {
      _code.push_back(instruction);
      _code.back().handler = guard;
      _code.back().operands[0] = condition;
    }
    if (_mnemonic.name == "brx") {
      if (guarded) stop("the PTX of {} has a brx.idx with a predicate", demangled(_function.name));
      const Operand index = parse_operand();
      _lexer.expect(",");
      const auto& table = _jump_tables[_lexer.next()];
      instruction.handler = branch_by_index;
      instruction.operands = {index, Operand{zero_register, table.size()}};
      _code.push_back(instruction);
      for (const std::string_view label : table) add_branch(instruction, label, always);
      return;
    }
    if (_mnemonic.name == "call") parse_call(instruction);
    else instruction.handler = parse_operands(instruction, guarded) ? choose_handler(_mnemonic, instruction) : unknown;
    _lexer.skip_past(";");
    _code.push_back(instruction);
  }

  Function& _function;
  std::vector<Instruction>& _code;
  Lexer _lexer;
  Mnemonic _mnemonic;
  RegisterAllocator _registers;
  std::vector<Symbol> _symbols;
  std::size_t _frame_used = 0;
  std::vector<Jump> _jumps;
  std::unordered_map<std::string_view, std::vector<std::string_view>> _jump_tables;
};

}  // namespace

void decode(Function& function) {
  std::call_once(function.decoded, [&] {
    if (!function.source.empty()) Decoder(function).run();
  });
}

}  // namespace kohort::emulator
