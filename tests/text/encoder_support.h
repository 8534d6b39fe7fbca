// What the tests of the encoder and the classifier share.
#pragma once

#include <thaw/core/tree.h>
#include <thaw/formats/read.h>
#include <thaw/text/encoder.h>

#include "support/testing.h"

namespace thaw::testing {

inline std::filesystem::path tiny_model(const std::string& name) {
  return fixture("models") / name;
}

inline const std::vector<std::string> tiny_models{"tiny-bert", "tiny-distilbert", "tiny-roberta",
                                                  "tiny-xlm-roberta"};

/// One case of tests/reference/encoder.py.
inline StateDict encoder_case(const std::string& model, const std::string& name) {
  return read_state_dict(fixture("encoder") / (model + ".safetensors"), {.key = name});
}

inline text::EncoderInput input_of(const StateDict& reference) {
  const auto field = [&](const char* name) {
    return reference.contains(name) ? reference.at(name) : torch::Tensor();
  };
  return {field("input_ids"), field("attention_mask"), field("token_type_ids"),
          field("position_ids"), field("inputs_embeds")};
}

/// Four rows for tiny-bert: full, padded on the right, padded on the left, and with holes.
inline text::EncoderInput padded_input() { return input_of(encoder_case("tiny-bert", "padded")); }

/// [real tokens, ...]
inline torch::Tensor real_tokens(const torch::Tensor& padded, const text::EncoderInput& input) {
  if (!input.attention_mask.defined()) return padded.flatten(0, 1).cpu();
  return padded.cpu().index({input.attention_mask.to(torch::kBool)});
}

inline torch::Tensor waves(torch::IntArrayRef shape) {
  return torch::arange(c10::multiply_integers(shape)).cos().view(shape);
}

/// A loss in which every element counts differently.
inline torch::Tensor wavy_sum(const torch::Tensor& x) {
  return (x * waves(x.sizes()).to(x.device())).sum();
}

/// All parameters' gradients in one vector, with zeros for those that have none.
inline torch::Tensor gradient_vector(const torch::Tensor& loss, const ModuleRef& model) {
  const auto parameters = model.eager()->parameters();
  auto gradients = torch::autograd::grad({loss}, parameters, {}, false, false, true);
  for (size_t i = 0; i < gradients.size(); ++i) {
    gradients[i] = (gradients[i].defined() ? gradients[i] : parameters[i] * 0).detach().flatten();
  }
  return torch::cat(gradients);
}

/// Copies a tiny model's weights into `folder`, with `changes` merged into its config.
inline std::filesystem::path with_config(const TempDir& folder, const std::string& model,
                                         const nlohmann::json& changes) {
  auto config = nlohmann::json::parse(read_bytes(tiny_model(model) / "config.json"));
  config.merge_patch(changes);
  folder.write("config.json", config.dump());
  folder.write("model.safetensors", read_bytes(tiny_model(model) / "model.safetensors"));
  return folder.path();
}

}  // namespace thaw::testing
