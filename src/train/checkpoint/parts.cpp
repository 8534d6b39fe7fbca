#include "train/checkpoint/parts.h"

#include <algorithm>
#include <unordered_set>

#include <thaw/core/state_dict.h>
#include <thaw/core/stateful.h>
#include <thaw/core/tree.h>
#include <thaw/random/state.h>
#include <thaw/random/tracker.h>
#include <thaw/train/lr_schedule.h>

#include "core/files.h"
#include "core/identity.h"
#include "core/messages.h"
#include "formats/parsers.h"
#include "formats/safetensors_writer.h"
#include "formats/sparse.h"
#include "random/stream.h"
#include "train/checkpoint/optimizer_state.h"
#include "train/checkpoint/together.h"
#include "train/optim/rate_history.h"

namespace thaw::detail {
namespace {

// Several state dicts in one, with their tensors and texts named PREFIX/NAME.
void insert_under(StateDict& whole, const std::string& prefix, const StateDict& part) {
  const std::string start = prefix + "/";
  for (const auto& [name, tensor] : part) whole.insert(start + name, tensor);
  for (const auto& [name, text] : part.metadata().shareable())
    whole.metadata()[start + name] = text;
}

StateDict take_under(const StateDict& whole, const std::string& prefix) {
  const std::string start = prefix + "/";
  StateDict part;
  for (const auto& [name, tensor] : whole) {
    if (name.starts_with(start)) part.insert(name.substr(start.size()), tensor);
  }
  for (const auto& [name, text] : whole.metadata()) {
    if (name.starts_with(start)) part.metadata()[name.substr(start.size())] = text;
  }
  return part;
}

/// A rank's generators and streams: default/DEVICE, global/NAME/FIELD for those of global_rng(),
/// and streams/NAME/FIELD for those of the run's own tracker.
class RandomState final : public Stateful {
 public:
  /// `tracker` may be null.
  explicit RandomState(Stateful* tracker) : tracker_(tracker) {}

  StateDict state_dict() const override {
    const auto fork = outside_all_forks();
    StateDict saved;
    insert_under(saved, "default", RngState::capture().state_dict());
    insert_under(saved, "global", global_rng().state_dict());
    if (tracker_ != nullptr) {
      insert_under(saved, "streams", tracker_->state_dict());
      saved.metadata()[has_tracker_key] = "true";
    }
    return saved;
  }

  Commit prepare_load(const StateDict& saved) override {
    if (tracker_ != nullptr && !saved.metadata().contains(has_tracker_key)) {
      fail("Checkpointer", "it was saved without an RngTracker.");
    }
    return [defaults = RngState::from_state_dict(take_under(saved, "default")),
            global = global_rng().prepare_load(take_under(saved, "global")),
            streams = tracker_ ? tracker_->prepare_load(take_under(saved, "streams")) : Commit()] {
      const auto fork = outside_all_forks();
      defaults.restore();
      global();
      if (streams) streams();
    };
  }

  bool is_per_rank() const override { return true; }

 private:
  /// Inside a fork, the default generators hold another stream's state.
  static RngFork outside_all_forks() { return RngFork(RngStream::default_stream()); }

  Stateful* tracker_;
};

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
      {part_name::model, StateRef(&model).state(), "a model", /*keeps_tensors=*/false},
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

OwnState own_state_of(const std::vector<RunPart>& parts) {
  return [&parts](const std::string& name) {
    const auto part = std::ranges::find(parts, name, &RunPart::name);
    return part == parts.end() ? StateDict() : part->state->state_dict();
  };
}

void check_falls_are_saved(std::string_view caller, const CheckpointOptions& options) {
  std::unordered_set<const RateFalls*> saved;
  for (const auto& [_, ref] : options.state) {
    if (const auto* rates = dynamic_cast<const LrScheduler*>(ref.state().get())) {
      saved.insert(falls_of(*rates));
    }
  }
  const auto check = [&](const torch::optim::Optimizer& optimizer, const std::string& description) {
    for (const auto& group : optimizer.param_groups()) {
      const auto record = find_scheduled_rate(group.options());
      const auto falls = record ? record->falls.lock() : nullptr;
      if (!falls || saved.contains(falls.get())) continue;
      fail(caller, description, " has an LrScheduler with a plateau, whose falls a resume would ",
           R"(forget. Give it to `state`, as in {{"rates", &rates}}.)");
    }
  };
  if (options.optimizer) check(*options.optimizer, "the optimizer");
  for (const auto& [name, optimizer] : options.optimizers) {
    check(*optimizer, "the optimizer " + quote(name));
  }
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
    StateDict saved = stored.part(caller, part.name);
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
