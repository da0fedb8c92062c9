// NVIDIA does not document these layouts. They are those that nvcc 13 writes.

#include "fatbin.hpp"

#include <elf.h>
#include <zstd.h>

#include <cstdint>
#include <cstring>
#include <string_view>

#include "../device.hpp"
#include "../stop.hpp"

namespace kohort::emulator {
namespace {

struct ContainerHeader {
  std::uint32_t magic;
  std::uint16_t version, header_bytes;
  std::uint64_t payload_bytes;
};

struct EntryHeader {
  std::uint16_t kind, version;
  std::uint32_t header_bytes;
  std::uint64_t payload_bytes;
  std::uint32_t compressed_bytes, options_offset, code_version, architecture;
  std::uint64_t name, flags, reserved, expanded_bytes;
};

/// A record of a cubin's section `.nv.info`. One of the sized format has `value` more bytes.
struct AttributeHeader {
  std::uint8_t format, attribute;
  std::uint16_t value;
};

struct SymbolAttribute {
  std::uint32_t symbol;
  std::int32_t value;
};

constexpr std::uint32_t container_magic = 0xba55ed50;
constexpr std::uint16_t ptx_entry = 1, cubin_entry = 2;
constexpr std::uint8_t sized_format = 4, stack_attribute = 0x12, registers_attribute = 0x2f;

template <class T>
T read_at(std::string_view bytes, std::size_t offset) {
  if (offset + sizeof(T) > bytes.size()) stop("the program's device code is cut short");
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

std::string expand(const EntryHeader& entry, std::string_view payload) {
  if (entry.compressed_bytes == 0) return std::string(payload);
  std::string bytes(entry.expanded_bytes, '\0');
  const std::size_t result = ZSTD_decompress(bytes.data(), bytes.size(), payload.data(), entry.compressed_bytes);
  if (ZSTD_isError(result) != 0) {
    stop("cannot expand the program's device code ({}); use nvcc 13's default compression, or --no-compress",
         ZSTD_getErrorName(result));
  }
  return bytes;
}

void read_resources(std::string_view cubin, decltype(Fatbin::resources)& resources) {
  const auto file = read_at<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](std::size_t index) {
    return read_at<Elf64_Shdr>(cubin, file.e_shoff + index * file.e_shentsize);
  };
  const auto string = [&](std::size_t table, std::size_t offset) {
    return std::string_view(&cubin.at(section(table).sh_offset + offset));
  };
  for (std::size_t index = 0; index < file.e_shnum; ++index) {
    const Elf64_Shdr info = section(index);
    if (string(file.e_shstrndx, info.sh_name) != ".nv.info") continue;
    const Elf64_Shdr symbols = section(info.sh_link);
    for (std::size_t at = info.sh_offset; at < info.sh_offset + info.sh_size;) {
      const auto header = read_at<AttributeHeader>(cubin, at);
      at += sizeof header;
      if (header.format != sized_format) continue;
      if (header.attribute == registers_attribute || header.attribute == stack_attribute) {
        const auto [symbol, value] = read_at<SymbolAttribute>(cubin, at);
        const auto name = read_at<Elf64_Sym>(cubin, symbols.sh_offset + symbol * sizeof(Elf64_Sym)).st_name;
        KernelResources& kernel = resources[std::string(string(symbols.sh_link, name))];
        (header.attribute == registers_attribute ? kernel.registers : kernel.stack_bytes) = std::max(value, 0);
      }
      at += header.value;
    }
  }
}

}  // namespace

Fatbin::Fatbin(const void* container) {
  const auto* const bytes = static_cast<const char*>(container);
  const auto header = read_at<ContainerHeader>({bytes, sizeof(ContainerHeader)}, 0);
  if (header.magic != container_magic) stop("the program's device code is not in nvcc's fatbin format");
  std::uint32_t newest = 0;
  for (std::string_view rest(bytes + header.header_bytes, header.payload_bytes); !rest.empty();) {
    const auto entry = read_at<EntryHeader>(rest, 0);
    const std::string_view payload = rest.substr(entry.header_bytes, entry.payload_bytes);
    if (entry.kind == ptx_entry && entry.architecture > newest && entry.architecture <= limits::architecture) {
      newest = entry.architecture;
      ptx = expand(entry, payload);
    } else if (entry.kind == cubin_entry && entry.architecture == limits::architecture) {
      read_resources(expand(entry, payload), resources);
    }
    rest.remove_prefix(entry.header_bytes + payload.size());
  }
  if (ptx.empty())
    stop("the program has no PTX for compute_90 or older; compile it with -arch=sm_90, and without -rdc");
  ptx.resize(std::strlen(ptx.c_str()));
}

}  // namespace kohort::emulator
