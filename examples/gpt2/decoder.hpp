#pragma once

// A tensor-parallel GPT-2 on Kohort's layers. Each block has two sums over the ranks, and each of those also adds the
// bias and the residual, and makes the norm that the next product takes.

#include "shard.hpp"

namespace gpt2 {

class Decoder {
 public:
  Decoder(kohort::Communicator<>& comm, const Shard& shard)
      : comm_(comm),
        shard_(shard),
        embeddings_(shard.embeddings()),
        places_(shard.places()),
        head_(kohort::prepack(kohort::transposed(embeddings_))),
        first_norm_(shard.norm_before(0)) {
    for (std::size_t i = 0; i < shard.model.layers; ++i)
      blocks_.push_back({Layer(shard.attention_in(i)), Layer(shard.attention_out(i)), Layer(shard.mlp_in(i)),
                         Layer(shard.mlp_out(i)), shard.norm_within(i), shard.norm_before(i + 1), Attention(shard)});
  }

  /// Runs the tokens from `position` on, and leaves their last states in `a.normed`. `sum` may be compressed.
  template <class Sum>
  void run(std::span<const int> tokens, std::size_t position, const Activations& a, Sum sum) const {
    using namespace kohort;
    const auto norm = [&](const Norm& of) { return layer_norm(of.gamma, of.beta, shard_.model.epsilon, a.normed); };
    embed(tokens, a.x);
    const Matrix places(&places_(position, 0), tokens.size(), places_.extent(1));
    all_reduce_add_norm(comm_, a.x, a.x, residual(places), norm(first_norm_));
    for (const Block& b : blocks_) {
      linear(a.normed, b.attention_in.weight, a.qkv, bias(b.attention_in.bias));
      b.attention(a.qkv, position, a.attended);
      linear_all_reduce(comm_, a.attended, b.attention_out.weight, a.x, bias(b.attention_out.bias), residual(a.x),
                        norm(b.within), sum);
      linear(a.normed, b.mlp_in.weight, a.hidden, bias(b.mlp_in.bias), epilogue(Gelu{}));
      linear_all_reduce(comm_, a.hidden, b.mlp_out.weight, a.x, bias(b.mlp_out.bias), residual(a.x), norm(b.after),
                        sum);
    }
  }

  /// Fills `logits`, for this rank's words, from as many of the last states.
  void score(const Activations& a, const Matrix& logits) const {
    const std::size_t rows = logits.extent(0);
    kohort::linear(Matrix(&a.normed(a.normed.extent(0) - rows, 0), rows, a.normed.extent(1)), head_, logits);
  }

  /// The likeliest word of all ranks', by the last row.
  [[nodiscard]] int choose(const Matrix& logits) const {
    return kohort::all_reduce(comm_, likeliest(logits, shard_.words), kohort::max_loc).loc;
  }

  static Kokkos::ValLocScalar<float, int> likeliest(const Matrix& logits, kohort::Share words) {
    const std::span row(logits.data() + logits.size() - words.count, words.count);
    Kokkos::ValLocScalar<float, int> best{-INFINITY, 0};
    for (std::size_t j = 0; j < row.size(); ++j)
      if (row[j] > best.val) best = {row[j], static_cast<int>(words.first + j)};
    return best;
  }

 private:
  struct Layer {
    kohort::Prepacked<float, Kokkos::HostSpace> weight;
    Vector bias;

    explicit Layer(const Dense& dense) : weight(kohort::prepack(dense.weight)), bias(dense.bias) {}
  };

  struct Block {
    Layer attention_in, attention_out, mlp_in, mlp_out;
    Norm within, after;
    Attention attention;
  };

  /// Other ranks' words are zeros here.
  void embed(std::span<const int> tokens, const Matrix& x) const {
    for (std::size_t i = 0; i < tokens.size(); ++i)
      if (const std::size_t own = tokens[i] - shard_.words.first; own < shard_.words.count)
        std::copy_n(&embeddings_(own, 0), x.extent(1), &x(i, 0));
      else std::fill_n(&x(i, 0), x.extent(1), 0);
  }

  kohort::Communicator<>& comm_;
  const Shard& shard_;
  Matrix embeddings_, places_;
  kohort::Prepacked<float, Kokkos::HostSpace> head_;
  Norm first_norm_;
  std::vector<Block> blocks_;
};

}  // namespace gpt2
