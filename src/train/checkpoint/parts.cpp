#include "train/checkpoint/parts.h"

#include <algorithm>
#include <unordered_set>

#include <thaw/core/tree.h>

#include "core/files.h"
#include "core/identity.h"
#include "formats/parsers.h"
#include "formats/safetensors_writer.h"
#include "formats/sparse.h"
#include "train/checkpoint/module_state.h"
#include "train/checkpoint/optimizer_state.h"
#include "train/checkpoint/prefixes.h"
#include "train/checkpoint/random_state.h"
#include "train/checkpoint/scheduler_state.h"
#include "train/checkpoint/together.h"

namespace thaw::detail {
namespace {

/// It becomes a part of a file's name.
std::string checked_part_name(const std::string& kind, const std::string& name) {
  constexpr size_t longest = 100;
  if (!is_plain_file_name(name) || name.size() > longest || printable(name) != name) {
    fail("Checkpointer", "the ", kind, " ", quote(name), " needs a name of 1 to ", longest,
         " bytes, without a slash or a control character.");
  }
  return kind + "." + name;
}

bool has_all_parameters(const StateDict& tensors, const torch::optim::Optimizer& optimizer) {
  std::unordered_set<const void*> known;
  for (const auto& [_, tensor] : tensors) known.insert(identity_of(tensor));
  return std::ranges::all_of(optimizer.param_groups(), [&](const auto& group) {
    return std::ranges::all_of(group.params(), [&](const at::Tensor& parameter) {
      return known.contains(identity_of(parameter));
    });
  });
}

/// One rank's state as the bytes of a safetensors file.
std::string rank_message(const StateDict& state) {
  StateDict own;
  insert_under(own, "own", state);  // Apart from the texts that the format adds.
  own = split_sparse_tensors(own);
  std::string bytes;
  serialize_shard(plan_shards(own, 0).front(), own.metadata(),
                  [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

StateDict join_rank_messages(const std::vector<std::string>& messages) {
  StateDict all;
  for (size_t rank = 0; rank < messages.size(); ++rank) {
    const StateDict sent = parse_safetensors(Source::copy_of(messages[rank], "a rank's state"));
    insert_under(all, std::to_string(rank), take_under(sent, "own"));
  }
  return all;
}

}  // namespace

std::vector<RunPart> list_parts(const ModuleRef& model, const CheckpointOptions& options) {
  std::vector<RunPart> parts{
      {part_name::model, std::make_shared<ModuleState>(model), "a model", /*keeps_tensors=*/false},
      {part_name::random, std::make_shared<RandomState>(options.rng), "random state"}};
  if (options.freezer) {
    parts.push_back({part_name::freezer, StateRef(options.freezer).state(), "a Freezer"});
  }
  for (const auto& [name, ref] : options.state) {
    parts.push_back({checked_part_name("state", name), ref.state(), "the state " + quote(name)});
  }

  const auto tensors = [model, state = options.state](const torch::optim::Optimizer& optimizer) {
    StateDict all = named_parameters(model);
    if (has_all_parameters(all, optimizer)) return all;  // A part's state may be costly to make.
    for (const auto& [name, ref] : state) insert_under(all, name, ref.state()->state_dict());
    return all;
  };
  const bool has_scheduler = std::ranges::any_of(
      options.state, [](const auto& entry) { return is_scheduler_state(*entry.second.state()); });
  const auto add_optimizer = [&](const std::string& name, torch::optim::Optimizer* optimizer,
                                 const std::string& description) {
    if (optimizer == nullptr) fail("Checkpointer", description, " is null.");
    parts.push_back({name, std::make_shared<OptimizerState>(*optimizer, tensors, !has_scheduler),
                     description, /*keeps_tensors=*/false});
  };
  if (options.optimizer) add_optimizer(part_name::optimizer, options.optimizer, "an optimizer");
  for (const auto& [name, optimizer] : options.optimizers) {
    add_optimizer(checked_part_name("optimizer", name), optimizer, "the optimizer " + quote(name));
  }
  return parts;
}

std::map<std::string, StateDict> gather_parts(std::string_view caller, const Ranks& ranks,
                                              const std::vector<RunPart>& parts) {
  std::map<std::string, StateDict> states;
  std::map<std::string, std::string> messages;
  std::string layout;
  run_on_all_ranks(caller, ranks, [&] {
    for (const auto& part : parts) {
      layout += concat(part.name, part.state->is_per_rank() ? " for each rank, " : ", ");
      if (part.state->is_per_rank()) {
        messages[part.name] = rank_message(part.state->state_dict());
      } else if (ranks.rank() == 0) {
        states[part.name] = part.state->state_dict();
      }
    }
  });
  for (const auto& other : ranks.all_gather(layout)) {
    if (other != layout)
      fail(caller, "this rank saves ", layout, "and another ", other, "instead.");
  }
  std::map<std::string, std::vector<std::string>> gathered;
  for (const auto& [name, message] : messages) gathered[name] = ranks.all_gather(message);
  if (ranks.rank() == 0) {
    for (const auto& [name, all] : gathered) states[name] = join_rank_messages(all);
  }
  return states;
}

std::vector<Stateful::Commit> prepare_parts(std::string_view caller, const StoredCheckpoint& stored,
                                            int rank, const std::vector<RunPart>& parts) {
  const Manifest& manifest = stored.manifest();
  std::vector<Stateful::Commit> commits;
  for (const auto& part : parts) {
    if (!manifest.parts.contains(part.name)) {
      fail(caller, stored.path(), " was saved without ", part.description, ".");
    }
    const bool per_rank = manifest.parts.at(part.name).per_rank;
    if (per_rank && rank >= manifest.ranks) continue;
    StateDict saved = stored.part(part.name);
    if (per_rank) saved = take_under(saved, std::to_string(rank));
    const auto refuse = [&](std::string_view cause) {
      fail(caller, "cannot load ", quote(part.name), " from ", stored.path(), ": ", cause);
    };
    try {
      commits.push_back(part.state->prepare_load(part.keeps_tensors ? saved.clone() : saved));
    } catch (const Error& error) {
      refuse(error.cause());
    } catch (const c10::Error& error) {
      refuse(error.what_without_backtrace());
    } catch (const std::exception& error) {
      refuse(error.what());
    }
  }
  std::erase(commits, nullptr);
  return commits;
}

}  // namespace thaw::detail
