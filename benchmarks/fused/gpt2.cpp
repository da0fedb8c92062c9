// The GPT-2 example's decoding, beside the same model on oneDNN with prepacked weights, MPI and separate passes.

#include "../../examples/gpt2/decoder.hpp"
#include "matrices.hpp"

namespace bench {
namespace {

class SeparateDecoder {
 public:
  SeparateDecoder(const gpt2::Shard& shard, bool adds_biases)
      : shard_(shard),
        embeddings_(shard.model.matrix("wte.weight", shard.model.vocabulary, shard.model.width)),
        places_(shard.places()),
        head_(OneDnnLayer::of(1, kohort::detail::matrix_of(embeddings_)
                                     .block(shard.words.first, 0, shard.words.count, shard.model.width)
                                     .transposed())
                  .value()),
        first_norm_(shard.norm_before(0)),
        partial_("partial", 1, shard.model.width) {
    for (std::size_t i = 0; i < shard.model.layers; ++i)
      blocks_.push_back({{shard.attention_in(i), true},
                         {shard.attention_out(i), adds_biases},
                         {shard.mlp_in(i), true},
                         {shard.mlp_out(i), adds_biases},
                         shard.norm_within(i),
                         shard.norm_before(i + 1),
                         gpt2::Attention(shard)});
  }

  [[nodiscard]] int step(int token, std::size_t position, const gpt2::Activations& a,
                         const gpt2::Matrix& logits) const {
    std::copy_n(&embeddings_(token, 0), a.x.size(), a.x.data());
    add_and_norm(gpt2::Matrix(&places_(position, 0), 1, a.x.size()), first_norm_, a);
    for (const Block& b : blocks_) {
      b.attention_in.product(a.normed.data(), a.qkv.data());
      b.attention(a.qkv, position, a.attended);
      b.attention_out.product(a.attended.data(), partial_.data());
      sum_by_mpi(partial_);
      add_and_norm(partial_, b.within, a);
      b.mlp_in.product(a.normed.data(), a.hidden.data());
      std::transform(a.hidden.data(), a.hidden.data() + a.hidden.size(), a.hidden.data(), gpt2::Gelu{});
      b.mlp_out.product(a.hidden.data(), partial_.data());
      sum_by_mpi(partial_);
      add_and_norm(partial_, b.after, a);
    }
    head_(a.normed.data(), logits.data());
    auto best = gpt2::Decoder::likeliest(logits, shard_.words);
    MPI_Allreduce(MPI_IN_PLACE, &best, 1, MPI_FLOAT_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    return best.loc;
  }

 private:
  struct Layer {
    gpt2::Vector bias;
    OneDnnLayer product;

    Layer(const gpt2::Dense& dense, bool biased)
        : bias(dense.bias),
          product(OneDnnLayer::of(1, kohort::detail::matrix_of(dense.weight), biased ? bias.data() : nullptr).value()) {
    }
  };

  struct Block {
    Layer attention_in, attention_out, mlp_in, mlp_out;
    gpt2::Norm within, after;
    gpt2::Attention attention;
  };

  /// The pass is the library's own vector code.
  void add_and_norm(const gpt2::Matrix& added, const gpt2::Norm& norm, const gpt2::Activations& a) const {
    using namespace kohort;
    detail::epilogue_of(a.x, residual(a.x), layer_norm(norm.gamma, norm.beta, shard_.model.epsilon, a.normed))(
        {}, detail::matrix_of(added).as_const(), 0, 0);
  }

  const gpt2::Shard& shard_;
  gpt2::Matrix embeddings_, places_;
  OneDnnLayer head_;
  gpt2::Norm first_norm_;
  gpt2::Matrix partial_;
  std::vector<Block> blocks_;
};

void gpt2_suite(Setting& setting) {
  if (setting.model.empty())
    throw std::invalid_argument("gpt2 needs --model, a folder with config.json and model.safetensors");
  const gpt2::Checkpoint model(setting.model);
  const std::size_t steps = std::min(setting.numbers.empty() ? 64 : setting.numbers[0], model.positions);
  const gpt2::Shard shard(model, setting.comm.rank(), setting.comm.size());
  const SeparateDecoder separate(shard, setting.comm.rank() == 0);
  const gpt2::Decoder fused(setting.comm, shard);
  const gpt2::Activations a(shard, 1);
  const gpt2::Matrix logits("logits", 1, shard.words.count), expected("expected", 1, shard.words.count);
  const auto times = race(setting, {[&] {
                                      int token = 0;
                                      for (std::size_t at = 0; at < steps; ++at)
                                        token = separate.step(token, at, a, expected);
                                    },
                                    [&] {
                                      int token = 0;
                                      for (std::size_t at = 0; at < steps; ++at) {
                                        fused.run({&token, 1}, at, a, kohort::sum);
                                        fused.score(a, logits);
                                        token = fused.choose(logits);
                                      }
                                    }});
  setting.check("the last logits", logits, expected, 1e-4);
  const auto rate = [&](double micros) { return 1e6 * static_cast<double>(steps) / micros; };
  setting.print("Tokens a second over {} steps: oneDNN and MPI {:.1f}; Kohort {:.1f}; speed-up {:.2f}\n", steps,
                rate(times[0]), rate(times[1]), times[0] / times[1]);
}

const bool gpt2_suite_listed = (suites().insert({"gpt2", gpt2_suite}), true);

}  // namespace
}  // namespace bench
