// The functions that device code expects from the driver.

#include <cstdio>
#include <cstring>
#include <string>

#include "handlers.hpp"
#include "thread.hpp"

namespace kohort::emulator {
namespace {

/// Reads a calling thread's memory, with the checks that its own loads get.
struct DeviceReader {
  template <class T>
  T read(Address address) const {
    T value;
    std::memcpy(&value, locate(thread, instruction, Space::generic, address, sizeof(T)).bytes, sizeof(T));
    return value;
  }

  /// The next of printf's arguments, which lie one after another, each aligned to its size.
  template <class T>
  T take(Address& arguments) const {
    arguments = round_up(arguments, sizeof(T)) + sizeof(T);
    return read<T>(arguments - sizeof(T));
  }

  std::string string(Address address) const {
    if (address == 0) return "(null)";
    std::string text;
    while (const char letter = read<char>(address++)) text += letter;
    return text;
  }

  Thread& thread;
  const Instruction& instruction;
};

/// Returns the number of arguments, as CUDA's printf does.
int print(const DeviceReader& reader, const std::string& format, Address arguments) {
  int count = 0;
  flockfile(stdout);
  for (std::size_t at = 0; at < format.size(); ++at) {
    const std::size_t end = format[at] == '%' ? format.find_first_of("%cdiouxXpeEfFgGaAs", at + 1) : std::string::npos;
    if (end == std::string::npos) {
      std::putchar(format[at]);
      continue;
    }
    std::string field = format.substr(at, end + 1 - at);
    at = end;
    for (std::size_t star = 0; (star = field.find('*')) != std::string::npos;) {
      field.replace(star, 1, std::to_string(reader.take<int>(arguments)));
    }
    const char conversion = field.back();
    const bool wide = field.find_first_of("lzjtp") != std::string::npos;
    count += int{conversion != '%'};
    if (conversion == '%') std::putchar('%');
    else if (conversion == 's') std::printf(field.c_str(), reader.string(reader.take<Address>(arguments)).c_str());
    else if (std::strchr("eEfFgGaA", conversion) != nullptr) std::printf(field.c_str(), reader.take<double>(arguments));
    else if (wide) std::printf(field.c_str(), reader.take<Word>(arguments));
    else std::printf(field.c_str(), reader.take<int>(arguments));
  }
  funlockfile(stdout);
  std::fflush(stdout);
  return count;
}

}  // namespace

void call_library(const Function& callee, const CallSite& site, const Instruction& instruction, Thread& thread) {
  const DeviceReader reader{thread, instruction};
  const Address frame = thread.registers()[frame_register];
  const auto pointer = [&](std::size_t index) { return reader.read<Address>(frame + site.arguments.at(index).offset); };
  if (callee.name == "vprintf") {
    const int count = print(reader, reader.string(pointer(0)), pointer(1));
    std::memcpy(reinterpret_cast<void*>(frame + site.result.offset), &count, std::min(sizeof count, site.result.bytes));
  } else if (callee.name == "__assertfail") {
    fault(thread, instruction,
          fmt::format("assertion failed: {} ({}:{})", reader.string(pointer(0)), reader.string(pointer(1)),
                      reader.read<unsigned>(frame + site.arguments.at(2).offset)));
  } else {
    fault(thread, instruction, fmt::format("the function {} is not emulated", demangled(callee.name)));
  }
}

}  // namespace kohort::emulator
