#pragma once

// A GPT-2 as Hugging Face keeps it: a folder with config.json and model.safetensors.

#include <fmt/ranges.h>

#include <filesystem>
#include <fstream>
#include <kohort/fused.hpp>
#include <nlohmann/json.hpp>

namespace gpt2 {

using Space = Kokkos::DefaultHostExecutionSpace;
using Vector = Kokkos::View<float*, Kokkos::HostSpace>;
using Matrix = Kokkos::View<float**, Kokkos::LayoutRight, Kokkos::HostSpace>;

class Checkpoint {
 public:
  std::size_t layers = 0, heads = 0, width = 0, inner = 0, positions = 0, vocabulary = 0;
  float epsilon = 0;

  explicit Checkpoint(const std::filesystem::path& folder) : path_(folder / "model.safetensors") {
    naming(folder / "config.json", [&](std::ifstream file) { read_config(nlohmann::json::parse(file)); });
    naming(path_, [&](std::ifstream file) {
      std::uint64_t length = 0;
      file.read(reinterpret_cast<char*>(&length), sizeof length);
      if (!file || length > std::filesystem::file_size(path_) - sizeof length)
        throw std::runtime_error("it is cut short, or is not a safetensors file");
      std::string text(length, ' ');
      file.read(text.data(), static_cast<std::streamsize>(length));
      tensors_ = nlohmann::json::parse(text);
      data_at_ = sizeof length + length;
    });
  }

  [[nodiscard]] Matrix matrix(const std::string& name, std::size_t rows, std::size_t columns) const {
    const Vector values = read(name, {rows, columns});
    const Matrix result(name, rows, columns);
    std::copy_n(values.data(), values.size(), result.data());
    return result;
  }

  [[nodiscard]] Vector vector(const std::string& name, std::size_t size) const { return read(name, {size}); }

 private:
  /// Runs `use(file)`, whose errors then name the file.
  template <std::invocable<std::ifstream> Use>
  static void naming(const std::filesystem::path& path, const Use& use) try {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::system_error(errno, std::generic_category());
    use(std::move(file));
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{}: {}", path.string(), error.what()));
  }

  void read_config(const nlohmann::json& config) {
    const nlohmann::json usual{{"model_type", "gpt2"},
                               {"activation_function", "gelu_new"},
                               {"scale_attn_weights", true},
                               {"scale_attn_by_inverse_layer_idx", false},
                               {"tie_word_embeddings", true}};
    for (const auto& [key, value] : usual.items())
      if (config.value(key, value) != value)
        throw std::runtime_error(
            fmt::format("{} is {}, and only {} is supported", key, config[key].dump(), value.dump()));
    const auto count = [&](const char* key) -> std::size_t {
      if (!config.at(key).is_number_unsigned() || config[key] == 0)
        throw std::runtime_error(fmt::format("{} is {}, and should be a positive integer", key, config[key].dump()));
      return config[key];
    };
    layers = count("n_layer"), heads = count("n_head"), width = count("n_embd");
    positions = count("n_positions"), vocabulary = count("vocab_size");
    inner = config.value("n_inner", nlohmann::json()).is_null() ? 4 * width : count("n_inner");
    epsilon = config.value("layer_norm_epsilon", 1e-5F);
    if (width % heads != 0) throw std::runtime_error("n_head does not divide n_embd");
  }

  [[nodiscard]] Vector read(const std::string& name, const std::vector<std::size_t>& shape) const {
    Vector values;
    naming(path_, [&](std::ifstream file) {
      const auto& tensor = tensors_.at(tensors_.contains("transformer." + name) ? "transformer." + name : name);
      if (tensor.at("shape") != nlohmann::json(shape))
        throw std::runtime_error(
            fmt::format("{} is {}, and config.json makes it {}", name, tensor["shape"].dump(), shape));
      const std::uint64_t begin = tensor.at("data_offsets").at(0), end = tensor["data_offsets"].at(1);
      const auto widen = [&]<class T>(T /*type*/) {
        const std::size_t count = shape[0] * (shape.size() > 1 ? shape[1] : 1);
        if (begin > end || end > std::filesystem::file_size(path_) - data_at_ || end - begin != count * sizeof(T))
          throw std::runtime_error(name + " is cut short, or its offsets are wrong");
        std::vector<T> stored(count);
        file.exceptions(std::ios::failbit);
        file.seekg(static_cast<std::streamoff>(data_at_ + begin))
            .read(reinterpret_cast<char*>(stored.data()), static_cast<std::streamsize>(end - begin));
        values = Vector(name, count);
        std::ranges::copy(stored, values.data());
      };
      if (tensor.at("dtype") == "F32") widen(float{});
      else if (tensor["dtype"] == "F16") widen(kohort::Half{});
      else if (tensor["dtype"] == "BF16") widen(kohort::BFloat16{});
      else
        throw std::runtime_error(fmt::format("{} is {}, and should be F32, F16 or BF16", name, tensor["dtype"].dump()));
    });
    return values;
  }

  std::filesystem::path path_;
  nlohmann::json tensors_;
  std::uint64_t data_at_ = 0;
};

}  // namespace gpt2
