#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "../memory.hpp"
#include "instruction.hpp"
#include "lexer.hpp"

namespace kohort::emulator {

class Module;

/// Bytes of a frame, of a kernel's parameters or of shared memory.
struct Slot {
  std::size_t offset = 0, bytes = 0;
  auto operator<=>(const Slot&) const = default;
};

/// Where a caller keeps what it passes and what it gets back.
struct CallSite {
  std::vector<Slot> arguments;
  Slot result;
};

/// Its address is also its value as a function pointer in device code.
struct Function {
  std::string_view name;
  Module* module = nullptr;
  bool is_kernel = false;
  std::string_view source;  ///< From after `.func` or `.entry`. Empty for a function that is only declared.

  // Decoding fills in the rest.
  std::once_flag decoded;
  std::vector<Instruction> code;
  std::vector<Slot> parameters;
  Slot result;
  std::size_t registers = fixed_registers, frame_bytes = 0;
  int max_threads = 0, min_blocks = 1, max_registers = 0;  ///< Its launch bounds; a maximum of zero is none.
  std::vector<Function*> callees;
  bool calls_indirectly = false;
  std::vector<Slot> shared_variables;
  std::deque<CallSite> call_sites;
};

/// Frames are this far aligned, which is as much as a local variable can ask.
inline constexpr std::size_t frame_alignment = 128;
/// Each static shared variable of a module has addresses of its own, below those of dynamic shared memory.
inline constexpr std::size_t dynamic_shared_offset = 4 << 20;

/// Decodes the function unless that has been done.
void decode(Function& function);
std::string demangled(std::string_view name);

/// One source file's PTX, as loaded on one device.
class Module {
 public:
  /// `ptx` must outlive the module.
  Module(std::string_view ptx, int device);

  Function* find_function(std::string_view name);
  std::optional<Address> find_variable(std::string_view name) const;
  std::optional<Slot> find_shared(std::string_view name) const;

  Slot place_shared(const Declaration& variable);
  std::size_t static_shared_bytes() const { return _static_shared_bytes; }

 private:
  /// A place in an initialiser for an address, or for one byte of it, which may be declared further on.
  struct Relocation {
    std::byte* place;
    std::size_t bytes;
    std::string_view symbol;
    Word addend;
    int shift;
  };

  void parse_function(Lexer& lexer);
  void parse_variable(Lexer& lexer, int device, std::vector<Relocation>& relocations);

  std::unordered_map<std::string_view, Function> _functions;
  std::unordered_map<std::string_view, Address> _variables;
  std::unordered_map<std::string_view, Slot> _shared;
  std::deque<std::vector<std::byte>> _storage;
  std::mutex _placing;
  std::atomic<std::size_t> _static_shared_bytes = 0;
};

}  // namespace kohort::emulator
