#pragma once

// One rank's part of a GPT-2: its share of the heads, of each MLP's columns, and of the vocabulary.

#include <cmath>

#include "checkpoint.hpp"

namespace gpt2 {

struct Norm {
  Vector gamma, beta;
};

struct Dense {
  Matrix weight;  ///< K by N.
  Vector bias;
};

/// GPT-2's form of it, where `1 + tanh(u)` is `2 / (1 + exp(-2u))`.
struct Gelu {
  float operator()(float x) const { return x / (1 + std::exp(-1.5957691F * (x + 0.044715F * x * x * x))); }
};

class Shard {
 public:
  Shard(const Checkpoint& checkpoint, int rank, int ranks)
      : model(checkpoint),
        head_width(model.width / model.heads),
        heads(kohort::share_of(model.heads, rank, ranks)),
        inner(kohort::share_of(model.inner, rank, ranks)),
        words(kohort::share_of(model.vocabulary, rank, ranks)) {}

  const Checkpoint& model;
  std::size_t head_width;
  kohort::Share heads, inner, words;

  /// Columns of queries, then keys, then values.
  [[nodiscard]] Dense attention_in(std::size_t layer) const {
    return columns_of(name(layer, "attn.c_attn"), model.width, 3, own_columns());
  }
  [[nodiscard]] Dense attention_out(std::size_t layer) const {
    return rows_of(name(layer, "attn.c_proj"), model.width, own_columns());
  }
  [[nodiscard]] Dense mlp_in(std::size_t layer) const {
    return columns_of(name(layer, "mlp.c_fc"), model.inner, 1, inner);
  }
  [[nodiscard]] Dense mlp_out(std::size_t layer) const {
    return rows_of(name(layer, "mlp.c_proj"), model.inner, inner);
  }

  /// The one before a layer's attention, or after the last layer.
  [[nodiscard]] Norm norm_before(std::size_t layer) const {
    return norm(layer < model.layers ? name(layer, "ln_1") : "ln_f");
  }
  [[nodiscard]] Norm norm_within(std::size_t layer) const { return norm(name(layer, "ln_2")); }

  [[nodiscard]] Matrix embeddings() const {
    return some_rows(model.matrix("wte.weight", model.vocabulary, model.width), words);
  }
  [[nodiscard]] Matrix places() const { return model.matrix("wpe.weight", model.positions, model.width); }

 private:
  static std::string name(std::size_t layer, const char* part) { return fmt::format("h.{}.{}", layer, part); }
  [[nodiscard]] kohort::Share own_columns() const { return {heads.first * head_width, heads.count * head_width}; }
  [[nodiscard]] Norm norm(const std::string& stem) const {
    return {model.vector(stem + ".weight", model.width), model.vector(stem + ".bias", model.width)};
  }

  static Matrix some_rows(const Matrix& whole, kohort::Share rows) {
    const Matrix part(whole.label(), rows.count, whole.extent(1));
    std::copy_n(whole.data() + rows.first * whole.extent(1), part.size(), part.data());
    return part;
  }

  /// The bias stays whole, since it is added once, after the sum over ranks.
  [[nodiscard]] Dense rows_of(const std::string& stem, std::size_t all, kohort::Share mine) const {
    return {some_rows(model.matrix(stem + ".weight", all, model.width), mine),
            model.vector(stem + ".bias", model.width)};
  }

  /// The same columns of each of several blocks of `each`.
  [[nodiscard]] Dense columns_of(const std::string& stem, std::size_t each, std::size_t blocks,
                                 kohort::Share mine) const {
    const Dense whole{model.matrix(stem + ".weight", model.width, blocks * each),
                      model.vector(stem + ".bias", blocks * each)};
    Dense part{Matrix(stem, model.width, blocks * mine.count), Vector(stem, blocks * mine.count)};
    for (std::size_t block = 0; block < blocks; ++block) {
      const std::size_t from = block * each + mine.first, to = block * mine.count;
      std::copy_n(whole.bias.data() + from, mine.count, part.bias.data() + to);
      for (std::size_t k = 0; k < model.width; ++k)
        std::copy_n(&whole.weight(k, 0) + from, mine.count, part.weight.data() + k * part.weight.extent(1) + to);
    }
    return part;
  }
};

/// Causal attention of one layer's heads on this rank, with the keys and values of earlier tokens.
class Attention {
 public:
  explicit Attention(const Shard& shard)
      : head_width_(shard.head_width),
        // Rows a power of two apart would meet in the cache.
        keys_("keys", shard.heads.count * head_width_, shard.model.positions + 16),
        values_("values", shard.model.positions, keys_.extent(0)),
        scores_("scores", shard.heads.count, shard.model.positions) {}

  /// The first row is the token at `position`.
  void operator()(const Matrix& qkv, std::size_t position, const Matrix& out) const {
    const std::size_t all = out.extent(1);
    Kokkos::parallel_for("attention", Kokkos::RangePolicy<Space>(0, scores_.extent(0)), [&](std::size_t head) {
      for (std::size_t i = 0, first = head * head_width_; i < qkv.extent(0); ++i) {
        const std::size_t seen = position + i + 1;
        float* const scores = &scores_(head, 0);
        std::fill_n(scores, seen, 0);
        for (std::size_t d = first; d < first + head_width_; ++d) {
          keys_(d, seen - 1) = qkv(i, all + d);
          values_(seen - 1, d) = qkv(i, 2 * all + d);
          add_multiple(scores, &keys_(d, 0), qkv(i, d) / std::sqrt(static_cast<float>(head_width_)), seen);
        }
        const float largest = *std::max_element(scores, scores + seen);
        float total = 0;
        for (std::size_t t = 0; t < seen; ++t) total += scores[t] = std::exp(scores[t] - largest);
        std::fill_n(&out(i, first), head_width_, 0);
        for (std::size_t t = 0; t < seen; ++t)
          add_multiple(&out(i, first), &values_(t, first), scores[t] / total, head_width_);
      }
    });
  }

 private:
  static void add_multiple(float* to, const float* from, float factor, std::size_t n) {
    for (std::size_t k = 0; k < n; ++k) to[k] += factor * from[k];
  }

  std::size_t head_width_;
  Matrix keys_, values_, scores_;
};

/// What passes between the layers, for some tokens.
struct Activations {
  Matrix x, normed, qkv, attended, hidden;

  Activations(const Shard& shard, std::size_t tokens)
      : x("x", tokens, shard.model.width),
        normed("normed", tokens, shard.model.width),
        qkv("qkv", tokens, 3 * shard.heads.count * shard.head_width),
        attended("attended", tokens, shard.heads.count * shard.head_width),
        hidden("hidden", tokens, shard.inner.count) {}
};

}  // namespace gpt2
